//! What the import says about input that it refuses.

use serde_json::{Value, json};

use super::{check_object, convert, deployment, object, service};

#[test]
fn an_error_names_the_field_and_the_fix() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "data": {"a": "", "wrapped": "YWJj\nZGVm\n"}, "stringData": {"b": ""}});
    let (shop, front) = (deployment("shop", "shop:1"), service("front", json!({})));
    let container = "/spec/template/spec/containers/0";
    for (object, path, value, expected) in [
        (
            &shop,
            "/spec",
            json!({"replicas": "3"}),
            "spec.replicas: invalid type: string \"3\", expected a whole number; write it without quotes",
        ),
        (
            &shop,
            container,
            json!({"env": [{"value": 8}]}),
            "spec.template.spec.containers[0].env[0].value: invalid type: integer `8`, expected a string; put it in quotes",
        ),
        (&shop, container, json!({"name": "app"}), "spec.template.spec.containers[0].image is missing"),
        (&shop, "/spec", json!({}), "spec.template.spec.containers is missing or empty"),
        (&front, "/kind", json!("SERVICE"), "kind must be spelled Service"),
        (&shop, "/metadata", json!({}), "metadata.name is missing; give the object a name"),
        (
            &shop,
            "/metadata/name",
            json!("My_Shop"),
            "metadata.name must be at most 253 lower-case letters, digits and inner '-' or '.'",
        ),
        (
            &shop,
            "/metadata",
            json!({"name": "a", "labels": {"v": 1}}),
            "metadata.labels.v must be text; put it in quotes",
        ),
        (
            &front,
            "/spec/ports/0",
            json!({"port": 80, "targetPort": "80"}),
            "spec.ports[0].targetPort is a number in quotes; remove the quotes",
        ),
        (&secret, "/data/a", json!("hunter2!"), "data.a must be base64 text; plain text goes in stringData"),
        (&secret, "/stringData/b", json!(123456), "stringData.b must be text; put it in quotes"),
    ] {
        let mut object = object.clone();
        *object.pointer_mut(path).unwrap() = value;
        assert_eq!(check_object(&object).unwrap_err().to_string(), expected);
    }
}

#[test]
fn an_input_that_can_start_no_app_says_why() {
    for (objects, expected) in [
        (vec![], "which is empty"),
        (
            vec![object("apps/v1", "StatefulSet", "cache", Value::Null)],
            "no such Deployment in the input, which has StatefulSet cache",
        ),
        (vec![deployment("shop.v2", "shop:1")], "no WebApp can start from Deployment shop.v2"),
    ] {
        let error = convert::import(objects, &Default::default(), &mut Default::default()).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
