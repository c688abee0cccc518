//! Generates tonic's server and client for the service in `echo.rs`, as it would from a `.proto` file.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name, route, input| {
        let method = Method::builder().name(name).route_name(route).input_type(input);
        method.output_type("super::Blob").codec_path("tonic_prost::ProstCodec")
    };
    let service = Service::builder()
        .name("Echo")
        .package("example")
        .method(method("repeat", "Repeat", "super::Blob").build())
        .method(method("download", "Download", "super::Order").server_streaming().build());
    Builder::new().compile(&[service.build()]);
    println!("cargo::rerun-if-changed=build.rs");
}
