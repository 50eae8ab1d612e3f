//! Compiles the `.proto` files, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=flotilla");
    #[cfg(feature = "grpc")]
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        // Health and Report were released with `Eq` and `Hash`, which prost does not derive for a message
        // that contains a map.
        .btree_map(".flotilla.v1.Contents")
        .message_attribute(".flotilla.v1.Contents", "#[derive(Eq, Hash)]")
        .message_attribute(".flotilla.v1.Health", "#[derive(Eq, Hash)]")
        .message_attribute(".flotilla.v1.Report", "#[derive(Eq, Hash)]")
        .skip_debug([".flotilla.v1.EnrolRequest", ".flotilla.v1.Instruction", ".flotilla.v1.OpenRequest"])
        .compile_fds(protox::compile(["flotilla/v1/fleet.proto", "flotilla/v1/access.proto"], ["."])?)?;
    Ok(())
}
