//! The OpenAPI document, from the table of routes.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::route::{Access, Content, Route};

fn content(all: &[Content], shapes: &mut SchemaGenerator) -> Value {
    let mut one = |content: &Content| match *content {
        Content::Json(shape) => ("application/json".into(), json!({ "schema": shape(shapes) })),
        Content::Other("multipart/form-data") => {
            let parts = json!({ "request": { "type": "string" }, "stdin": { "type": "string", "format": "binary" } });
            ("multipart/form-data".into(), json!({ "schema": { "type": "object", "properties": parts } }))
        }
        Content::Other(kind) => (kind.into(), json!({ "schema": { "type": "string", "format": "binary" } })),
    };
    Map::from_iter(all.iter().map(&mut one)).into()
}

fn parameters(route: &Route, shapes: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
        let schema =
            if name == "call" { json!({ "type": "integer", "minimum": 1 }) } else { json!({ "type": "string" }) };
        json!({ "name": name, "in": "path", "required": true, "schema": schema })
    });
    let query = route.query.map(|shape| shape(shapes).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
    });
    let key = json!({ "name": "Idempotency-Key", "in": "header", "schema": { "type": "string", "maxLength": 255 } });
    in_path.chain(in_query).chain((route.id == "create_job").then_some(key)).collect()
}

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut shapes, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        let mut operation = json!({
            "operationId": route.id,
            "summary": route.about,
            "parameters": parameters(route, &mut shapes),
            "responses": { "default": { "$ref": "#/components/responses/Error" } },
        });
        let done = json!({ "description": "Done", "content": content(&route.gives, &mut shapes) });
        operation["responses"][route.status.as_str()] = done;
        if !route.takes.is_empty() {
            operation["requestBody"] = json!({ "content": content(&route.takes, &mut shapes) });
        }
        if route.id == "mcp" {
            let any = json!({ "application/json": { "schema": { "type": "object" } } });
            operation["responses"]["default"] =
                json!({ "description": "An error, ours or JSON-RPC's", "content": any });
        }
        if route.access == Access::Anybody {
            operation["security"] = json!([]);
        }
        paths[&route.path][route.method.as_str().to_lowercase()] = operation;
    }
    let words = json!({ "type": "string" });
    let error = json!({
        "type": "object", "required": ["code", "message", "hint"],
        "properties": { "code": words, "message": words, "hint": words },
    });
    let failure = json!({ "schema": { "type": "object", "required": ["error"], "properties": { "error": error } } });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "sandtree", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": shapes.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Error": { "description": "Not done", "content": { "application/json": failure } } },
        },
    })
}
