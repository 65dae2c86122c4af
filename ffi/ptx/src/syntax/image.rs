//! The objects that are linked together, and what a name in one of them stands for.

use std::collections::HashMap;

use super::object::{Item, Object};

/// A function or a variable that the image defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol<'a> {
    /// The index of its object.
    pub object: usize,
    pub name: &'a str,
}

pub struct Image<'a> {
    pub objects: Vec<Object<'a>>,
    visible: HashMap<&'a str, Symbol<'a>>,
}

impl<'a> Image<'a> {
    pub fn parse(texts: &[&'a str]) -> Self {
        let objects: Vec<_> = texts.iter().copied().map(Object::parse).collect();
        let mut visible = HashMap::new();
        for (index, object) in objects.iter().enumerate() {
            for item in object.definitions.values().filter(|item| item.is_visible()) {
                if !item.has_directive(".weak") || !visible.contains_key(item.name) {
                    let (object, name) = (index, item.name);
                    visible.insert(name, Symbol { object, name });
                }
            }
        }
        Self { objects, visible }
    }

    /// What `name` stands for in the object with that index. `None` leaves it to the driver.
    pub fn resolve(&self, object: usize, name: &str) -> Option<Symbol<'a>> {
        let scope = &self.objects[object];
        let name = scope.aliases.get(name).copied().unwrap_or(name);
        match scope.definitions.get(name) {
            Some(item) if !item.is_visible() => Some(Symbol {
                object,
                name: item.name,
            }),
            _ => self.visible.get(name).copied(),
        }
    }

    pub fn definition(&self, symbol: Symbol) -> &Item<'a> {
        &self.objects[symbol.object].definitions[symbol.name]
    }
}
