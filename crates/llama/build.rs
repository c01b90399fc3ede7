fn main() {
    println!("cargo::rerun-if-changed=src/guard.cpp");
    // Without `/EHs`, MSVC assumes that C functions never throw.
    cc::Build::new().cpp(true).flag_if_supported("/EHs").file("src/guard.cpp").compile("foretoken_guard");
}
