//! The table by which a kernel turns the host's address of an `indirect` function into its own.
//!
//! Images of GCC 14 and 15 take a list, which they hash themselves. Those of GCC 16 take the hash
//! table ready made.

/// A function's address on the host and on the device.
pub type Pair = [u64; 2];

/// The pairs one after another, and then a zero.
pub fn list(pairs: &[Pair]) -> Vec<u64> {
    pairs.iter().flatten().copied().chain([0]).collect()
}

/// The table that the device searches, by double hashing. It starts with four words: the number of
/// places, of entries and of deleted entries, and the rank of its size among the [`sizes`].
pub fn hashed(pairs: &[Pair]) -> Vec<u64> {
    // A search for a function that is not listed ends only at an empty place.
    let roomy = |&(size, _): &(u64, u64)| size > 2 * pairs.len() as u64;
    let (size, rank) = sizes().zip(0..).find(roomy).unwrap_or_default();
    let mut places = vec![[0; 2]; size as usize];
    for &[host, device] in pairs {
        let usable = |&at: &usize| places[at][0] == 0 || places[at][0] == host;
        if let Some(at) = search_order(host, size).find(usable) {
            places[at] = [host, device];
        }
    }
    let header = [size, pairs.len() as u64, 0, rank];
    header.into_iter().chain(places.concat()).collect()
}

/// The sizes that the device knows: the largest prime below each power of two from 8 on.
fn sizes() -> impl Iterator<Item = u64> {
    let is_prime = |&n: &u64| (2..=n.isqrt()).all(|divisor| n % divisor != 0);
    (3..=32).filter_map(move |power| (0..1 << power).rev().find(is_prime))
}

fn search_order(host: u64, size: u64) -> impl Iterator<Item = usize> {
    let hash = (host ^ host >> 32) & 0xffff_ffff;
    (0..size).map(move |step| ((hash + step * (1 + hash % (size - 2))) % size) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_in_zero() {
        assert_eq!(list(&[[1, 2], [3, 4]]), [1, 2, 3, 4, 0]);
    }

    #[test]
    fn colliding_functions_take_the_places_that_the_device_tries() {
        // All three hash to 3 modulo 7. The second has a stride of 1 and the third of 3.
        let table = hashed(&[[3, 30], [10, 40], [1 << 32 | 16, 50]]);
        assert_eq!(table[..4], [7, 3, 0, 0]);
        assert_eq!(
            table[4..],
            [0, 0, 0, 0, 0, 0, 3, 30, 10, 40, 0, 0, 1 << 32 | 16, 50]
        );
    }

    #[test]
    fn a_large_table_loses_nothing() {
        let pairs: Vec<_> = (1..=1000).map(|n| [0x5555_0000_0000 + 16 * n, n]).collect();
        let table = hashed(&pairs);
        assert_eq!(table[..4], [2039, 1000, 0, 8]);
        for pair in pairs {
            let mut tried = search_order(pair[0], 2039).map(|at| &table[4 + 2 * at..][..2]);
            let found = tried.find(|place| place[0] == 0 || place[0] == pair[0]);
            assert_eq!(found, Some(&pair[..]));
        }
    }
}
