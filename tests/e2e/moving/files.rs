//! The files that `import-debezium` reads.

use serde_json::{Value, json};

use super::{SECRET, import, settings};
use crate::harness::Output;

const JSON: &str = include_str!("samples/connector.json");
const PROPERTIES: &str = include_str!("samples/connector.properties");
const STRIMZI: &str = include_str!("samples/strimzi.yaml");
const WORKER: &str = include_str!("samples/worker.properties");
const EXPECTED: &str = include_str!("samples/expected.toml");

fn with_worker(file: impl AsRef<[u8]>, more: &[&str]) -> Output {
    import(
        &[("connector", file.as_ref()), ("worker", WORKER.as_bytes())],
        &[&["--worker", "worker"], more].concat(),
    )
}

fn wrapped() -> Value {
    serde_json::from_str(JSON).unwrap()
}

#[test]
fn every_form_gives_the_same_configuration() {
    let mut bare = wrapped()["config"].take();
    bare["name"] = "Shop Outbox".into();
    let answered = json!({"name": "Shop Outbox", "config": bare, "tasks": [], "type": "source"});
    let listed = json!({"Shop Outbox": {"info": answered, "status": {"name": "Shop Outbox"}}});
    let utf16 = format!("\u{FEFF}{PROPERTIES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        JSON.to_owned(),
        bare.to_string(),
        answered.to_string(),
        listed.to_string(),
        json!([wrapped()]).to_string(),
        PROPERTIES.to_owned(),
        format!("\u{FEFF}{}", PROPERTIES.replace('\n', "\r\n")),
        PROPERTIES.replace('é', "\\u00e9").replace("=", " = "),
        PROPERTIES.replace("=", ": "),
        STRIMZI.to_owned(),
    ];
    for (index, file) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        assert_eq!(settings(&with_worker(file, &[]).success()), EXPECTED, "form {index}");
    }

    let alone = import(&[("connector", STRIMZI.as_bytes())], &[]).success();
    assert_eq!(settings(&alone), EXPECTED);
    for variable in ["POSTRIDER_POSTGRES__PASSWORD", "POSTRIDER_KAFKA__PROPERTIES__SASL_PASSWORD"] {
        assert!(alone.stdout.contains(variable) && alone.stderr.contains(variable), "{alone:#?}");
    }
}

#[test]
fn one_of_several_connectors_is_chosen_by_name() {
    let mut other = wrapped();
    other["name"] = "other".into();
    other["config"]["slot.name"] = "other".into();
    let both = json!([other, wrapped()]).to_string();
    let refused = with_worker(&both, &[]);
    assert_eq!(refused.status, 2);
    assert!(refused.stderr.contains("--connector: other, Shop Outbox"), "{}", refused.stderr);
    assert_eq!(settings(&with_worker(&both, &["--connector", "Shop Outbox"]).success()), EXPECTED);
}

#[test]
fn broken_file_is_refused_with_the_place_and_without_its_text() {
    let aliases =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    for (file, cause) in [
        (String::new(), "holds no connector"),
        (WORKER.into(), "holds no connector"),
        (JSON.replace("\"hunter2\"", "\"hunter2"), "not valid JSON"),
        (JSON.replace("\"hunter2\"", "“hunter2”"), "curly quotes"),
        (JSON.replace("\"hunter2\"", "[\"hunter2\"]"), "gives database.password a list"),
        (JSON.replace("postgresql.Postgres", "mysql.MySql"), "connector.class"),
        (JSON.replace("\n  }", ",\n  }"), "remove the comma"),
        (JSON.replace("\n  }", "\n  // ours\n  }"), "remove the comments"),
        (format!("```json\n{JSON}```"), "remove the lines with ```"),
        (PROPERTIES.replace("class=", "class=\""), "remove the quotes"),
        (STRIMZI.replace("\n  ", "\n\t"), "indent with spaces"),
        ("[".repeat(100_000), "not valid JSON"),
        (PROPERTIES.replace("=hunter2", "=\nhunter2"), "no option=value at line 9"),
        (PROPERTIES.replace("=hunter2", "=\\uhunter2"), "escape at line 8"),
        (STRIMZI.replace("shop_slot", &format!("\"\\{SECRET}")), "not valid YAML at line"),
        (STRIMZI.replace("shop_slot", "{{ .Values.slot }}"), "has a template"),
        (format!("kind: x\na:\n{}", "- ".repeat(5000)), "levels deep"),
        (format!("kind: &a0 x\n{}", aliases.collect::<String>()), "aliases that expand"),
        ("#".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        let output = with_worker(&file, &[]);
        assert_eq!((output.status, output.stdout.as_str()), (2, ""), "{cause}");
        assert!(output.stderr.contains(cause), "{cause} is not in {}", output.stderr);
    }
}
