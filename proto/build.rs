//! Compiles the `.proto` files, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=flotilla");
    #[cfg(feature = "grpc")]
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .skip_debug([".flotilla.v1.EnrolRequest", ".flotilla.v1.Instruction"])
        .compile_fds(protox::compile(["flotilla/v1/fleet.proto"], ["."])?)?;
    Ok(())
}
