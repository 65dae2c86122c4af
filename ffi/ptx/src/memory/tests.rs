use super::*;

/// A function as GCC writes it, with a frame of `bytes`.
fn function(name: &str, bytes: u64, body: &str) -> String {
    format!(
        "// BEGIN GLOBAL FUNCTION DEF: {name}\n.visible .func {name}\n{{\n\
         ld.shared.u64 %sspprev,[%sspslot];\nsub.u64 %frame,%sspprev,{bytes};\n\
         sub.u64 %stack,%frame,0;\n{body}\nret;\n}}\n"
    )
}

fn object(version: &str, body: &str) -> Vec<u8> {
    let preamble = format!("// BEGIN PREAMBLE\n.version {version}\n.target sm_80\n// END PREAMBLE");
    format!("{preamble}\n{body}\0").into_bytes()
}

/// An image whose kernel `k` runs `body`, beside libgomp.
fn image(body: &str, functions: &[String]) -> Vec<Vec<u8>> {
    let entry = ".visible .entry k (.param .u64 %arg, .param .u64 %stack, .param .u64 %sz)\n{\n\
                 mov.u64 %R0,__nvptx_stacks;\nmov.u64 %R0,k$impl;\ncall.uni gomp_nvptx_main;\n}\n";
    let program = [entry, &function("k$impl", 0, body), &functions.concat()].concat();
    let libgomp = [
        function("gomp_nvptx_main", 0, "sub.u64 %stack,%stack,%r1;"),
        function("GOMP_parallel", 0, ".callprototype _ ();"),
        function("GOMP_task", 224, ""),
    ];
    vec![object("7.0", &program), object("6.0", &libgomp.concat())]
}

/// The size of the kernel's stacks, and whether they are checked.
fn measure(body: &str, functions: &[String], chosen: Option<u64>) -> (u64, bool) {
    let sizes = StackSizes::measure(&image(body, functions), chosen);
    (sizes.of("k"), sizes.needs_checks)
}

#[test]
fn a_kernel_gets_its_deepest_chain_of_frames() {
    let functions = [
        function("outer", 100 << 10, "call inner;"),
        function("inner", 100 << 10, ""),
        function("beside", 200 << 10, ""),
        function("unused", 900 << 10, ""),
        function("omp_helper", 20 << 10, ""),
    ];
    let size = |body| measure(body, &functions, None);
    assert_eq!(size(""), (8 << 10, false));
    assert_eq!(size("call inner;"), (128 << 10, false));
    assert_eq!(size("call outer;\ncall beside;"), (256 << 10, false));
    assert_eq!(size("call omp_helper;"), (32 << 10, false));
    let parallel = "mov.u64 %r1,outer;\ncall GOMP_parallel;";
    assert_eq!(size(parallel), (256 << 10, false));
}

#[test]
fn a_lanes_own_stack_is_not_alloca() {
    let simd = "st.u64 [%r38 + -8],%stack;\nsub.u64 %stack,%r38,8;\nld.u64 %stack,[%r38 + -8];";
    assert_eq!(measure(simd, &[], None), (8 << 10, false));
}

#[test]
fn an_unbounded_kernel_keeps_gccs_size_and_is_checked() {
    let functions = [
        function("ping", 8, "call pong;"),
        function("pong", 8, "call ping;"),
        function("large", 300 << 10, "call pong;"),
    ];
    for body in [
        "call ping;",
        "call GOMP_task;",
        "sub.u64 %stack,%stack,%r1;",
        "@%r2 mov.u64 %stack,%r1;",
        ".callprototype _ ();",
    ] {
        assert_eq!(measure(body, &functions, None), (128 << 10, true), "{body}");
    }
    assert_eq!(measure("call large;", &functions, None), (512 << 10, true));
}

#[test]
fn a_chosen_size_holds_and_is_checked_if_it_may_be_too_small() {
    let functions = [function("large", 300 << 10, "")];
    let size = |chosen| measure("call large;", &functions, Some(chosen));
    assert_eq!(size(1000 << 10), (1 << 20, false));
    assert_eq!(size(64 << 10), (64 << 10, true));
}

fn with_alarms(objects: Vec<Vec<u8>>) -> Vec<String> {
    let sizes = StackSizes::measure(&objects, None);
    let mut objects = objects.into_iter().map(Cow::Owned).collect();
    add_alarms(&mut objects, &sizes, true);
    texts(&objects).into_iter().map(Cow::into_owned).collect()
}

#[test]
fn each_frame_and_each_alloca_is_checked() {
    let functions = [function("framed", 8, ""), function("frameless", 0, "")];
    let checks = |body| {
        let texts = with_alarms(image(body, &functions));
        (texts[0].matches("%offmap_new,131072,").count(), texts.len())
    };
    assert_eq!(checks("call framed;"), (0, 2));
    assert_eq!(checks("sub.u64 %stack,%stack,%r1;"), (2, 3));
}

#[test]
fn only_the_drivers_malloc_is_watched() {
    let newlib = ".file 2 \"malloc.c\"\n.extern .func (.param .u64 %out) malloc (.param .u64 %in);\n\
                  call (%value_in),malloc,(%out_arg1);\ncall (%value_in),gomp_malloc,(%out_arg1);";
    let texts = with_alarms(vec![object("7.0", newlib)]);
    assert_eq!(texts[0].matches("__offmap_watched_malloc").count(), 2);
    assert!(texts[1].contains(&format!(" {}[1];", ALARMS.to_string_lossy())));
}

#[test]
fn an_untested_version_keeps_gccs_size_and_its_text() {
    let mut objects = image("", &[]);
    objects.push(object("3.1", ".extern .func malloc (.param .u64 %in);"));
    assert_eq!(StackSizes::measure(&objects, None).of("k"), GCC_STACK_BYTES);
    assert_eq!(with_alarms(objects.clone()), texts(&objects));
}
