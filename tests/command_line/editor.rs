//! `gc lsp`, over the real protocol.

use std::io::BufReader;
use std::process::{Child, ChildStdout, Stdio};

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const GRAPH: &str = r#"Graph(
    use: ["my helpers.ron"],
    inputs: { "sales": "{shop: str, price: f32}[n]" },
    nodes: {
        "dear": Filter(over: "sales", keep: "|s| s.shop != '𐐨é' && s.price > half(n as f32)"),
        "total": Fold(over: "dear.price", f: "+"),
        "count": Loop(state: { "k": "0" }, while: "k < n", next: { "k": "k + 1" }),
        "shadow": Map(over: "sales", f: "|total| total.price * count.k as f32"),
    },
    outputs: ["total", "shadow"],
)"#;

struct Editor {
    server: Child,
    answers: BufReader<ChildStdout>,
    uri: String,
    text: String,
    _sandbox: Sandbox,
}

impl Editor {
    fn open(text: &str) -> Self {
        let sandbox = Sandbox::new("");
        sandbox.write("my helpers.ron", "Graph(\n    functions: { \"half\": \"|x| x / 2\" },\n)");
        let mut server = sandbox.command("gc lsp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (answers, uri) = (BufReader::new(server.stdout.take().unwrap()), sandbox.path("graph.ron"));
        let mut editor =
            Self { server, answers, uri: format!("file://{}", uri.display()), text: text.into(), _sandbox: sandbox };
        assert_eq!(editor.request("initialize", json!({ "capabilities": {} }))["capabilities"]["hoverProvider"], true);
        editor.notify("initialized", json!({}));
        editor.notify("textDocument/didOpen", json!({ "textDocument": { "uri": editor.uri, "text": text } }));
        assert_eq!(editor.diagnostics(), json!([]));
        editor
    }

    fn send(&mut self, message: Message) {
        message.write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    fn receive(&mut self) -> Value {
        serde_json::to_value(Message::read(&mut self.answers).unwrap().unwrap()).unwrap()
    }

    fn notify(&mut self, method: &str, params: Value) {
        self.send(Notification::new(method.into(), params).into());
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(Request::new(1.into(), method.into(), params).into());
        let response = self.receive();
        response.get("error").unwrap_or(&response["result"]).clone()
    }

    fn diagnostics(&mut self) -> Value {
        self.receive()["params"]["diagnostics"].take()
    }

    fn change(&mut self, text: &str) -> Value {
        self.text = text.into();
        let change = json!({ "textDocument": { "uri": self.uri }, "contentChanges": [{ "text": text }] });
        self.notify("textDocument/didChange", change);
        self.diagnostics()
    }

    /// The position at the end of the first place that has this text.
    fn after(&self, text: &str) -> Value {
        let before = &self.text[..self.text.find(text).unwrap() + text.len()];
        json!({ "line": before.matches('\n').count(), "character": before.rsplit('\n').next().unwrap().encode_utf16().count() })
    }

    fn ask(&mut self, what: &str, after: &str) -> Value {
        self.request(
            &format!("textDocument/{what}"),
            json!({ "textDocument": { "uri": self.uri }, "position": self.after(after) }),
        )
    }

    fn hover(&mut self, after: &str) -> String {
        self.ask("hover", after)["contents"]["value"].as_str().unwrap_or_default().into()
    }

    /// What is offered once the text has been cut off after `kept`, and `typed` added.
    fn completions(&mut self, kept: &str, typed: &str) -> Vec<String> {
        let text = format!("{}{typed}", &GRAPH[..GRAPH.find(kept).unwrap() + kept.len()]);
        self.change(&text);
        self.ask("completion", &text)
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["label"].as_str().unwrap().into())
            .collect()
    }

    fn close(mut self) {
        assert_eq!(self.request("workspace/symbol", json!({}))["code"], -32601);
        self.request("shutdown", Value::Null);
        self.notify("exit", Value::Null);
        assert!(self.server.wait().unwrap().success());
    }
}

#[test]
fn errors_point_into_strings() {
    let mut editor = Editor::open(GRAPH);
    let errors = editor.change(&GRAPH.replace("s.price >", "s.prize >"));
    assert_eq!(errors[0]["range"]["end"], editor.after("s.prize"));
    assert!(errors[0]["message"].as_str().unwrap().contains("did you mean `price`?"), "{errors}");
    assert_eq!(editor.hover("over: \"sal"), "    sales: {shop: str, price: f32}[_]");

    let errors = editor.change(&GRAPH.replace("half(n as f32)", "half('a')"));
    assert_eq!(errors[0]["range"]["end"], editor.after("> half"));
    assert!(errors[0]["message"].as_str().unwrap().contains("(my helpers.ron:2)"), "{errors}");

    let notes = editor.change(&GRAPH.replace("f: \"+\"", "f: \"-\""));
    assert_eq!((&notes[0]["severity"], &notes[0]["range"]["end"]), (&json!(3), &editor.after("\"total")));
    assert_eq!(editor.change("Graph(nodes: {")[0]["severity"], 1);
    editor.close();
}

#[test]
fn libraries_and_generic_graphs_have_no_errors() {
    let mut editor = Editor::open(GRAPH);
    for file in gc_tests::files(gc_tests::root(), "std/*.ron") {
        assert_eq!(editor.change(&std::fs::read_to_string(&file).unwrap()), json!([]), "{}", file.display());
    }
    let generic = r#"Graph(inputs: { "x": "T[..]" }, nodes: { "y": Map(over: "x", f: "|x| x +") }, outputs: ["y"])"#;
    assert_eq!(editor.change(generic)[0]["severity"], 1);
    editor.close();
}

#[test]
fn hover_gives_the_type_and_the_kernel() {
    let mut editor = Editor::open(GRAPH);
    let total = editor.hover("outputs: [\"tot");
    assert!(total.starts_with("    total: f32\n\nIn kernel `k") && total.contains("`dear`"), "{total}");
    assert!(editor.hover("\"shad").starts_with("    shadow: f32[n]"));
    assert_eq!(editor.hover("* cou"), "    count.k: i64");
    assert_eq!(editor.hover("|total| tot"), "", "a parameter hides the node");
    editor.close();
}

#[test]
fn names_lead_to_their_definitions() {
    let mut editor = Editor::open(GRAPH);
    for (mention, definition) in [("over: \"de", "\"dear"), ("while: \"k", "{ \"k"), ("k < n", "f32}[n")] {
        let found = editor.ask("definition", mention);
        assert_eq!((&found["uri"], &found["range"]["end"]), (&json!(editor.uri), &editor.after(definition)));
    }
    for (mention, line) in [("> ha", 1), ("my hel", 0)] {
        let found = editor.ask("definition", mention);
        assert_eq!(found["uri"], editor.uri.replace("graph.ron", "my%20helpers.ron"));
        assert_eq!(found["range"]["start"]["line"], line);
    }
    editor.close();
}

#[test]
fn unfinished_text_is_completed() {
    let mut editor = Editor::open(GRAPH);
    let mut offers = |kept, typed, wanted: &[&str]| {
        let labels = editor.completions(kept, typed);
        assert!(wanted.iter().all(|word| labels.iter().any(|label| label == word)), "after {kept}{typed}: {labels:?}");
        labels.len()
    };
    offers("\"total\": ", "Fo", &["Fold", "GroupBy"]);
    offers("Fold(over: \"dear.price\", ", "", &["f", "axis", "init"]);
    offers("\"total\": ", "Join(kind: ", &["Semi"]);
    offers("Fold(over: \"", "", &["dear", "sales", "n"]);
    offers("f: \"|total| ", "sq", &["sqrt", "concat", "half", "f32"]);
    assert_eq!(offers("Fold(over: \"dear.", "", &["price", "shop"]), 2);
    assert_eq!(offers("|s| s.", "", &["price", "shop"]), 2);
    assert_eq!(offers("* count.", "", &["k"]), 1);
    offers("],\n", "", &["checks", "outputs"]);
    assert_eq!(offers("],\n", "// \"", &[]), 0);
    editor.close();
}
