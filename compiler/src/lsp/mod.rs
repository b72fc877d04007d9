//! `gc lsp`: a language server for graphs. This file speaks the protocol, `document` knows what an open file means,
//! and `completion` what may be typed next.

mod completion;
mod document;
mod positions;

use std::collections::{BTreeSet, HashMap};
use std::io;

use lsp_server::{Connection, ErrorCode, Message, Notification, ProtocolError, Request, Response};
use serde_json::{Value, json};

use self::document::Document;

/// The protocol's `TextDocumentSyncKind.Full`.
const WHOLE_TEXT: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the editor broke the protocol: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("cannot talk to the editor: {0}")]
    Io(#[from] io::Error),
}

#[derive(Default)]
struct Server {
    documents: HashMap<String, Document>,
    /// The URIs whose errors the editor has yet to be told.
    stale: BTreeSet<String>,
}

pub fn serve() -> Result<(), Error> {
    let (connection, threads) = Connection::stdio();
    connection.initialize(json!({
        "textDocumentSync": { "openClose": true, "change": WHOLE_TEXT, "save": true },
        "hoverProvider": true,
        "definitionProvider": true,
        "completionProvider": { "triggerCharacters": [".", "\""] },
        "documentFormattingProvider": true,
    }))?;
    // An editor that has gone also closes the input, which ends the loop.
    let (mut server, send) = (Server::default(), |message: Message| drop(connection.sender.send(message)));
    for message in &connection.receiver {
        match message {
            Message::Request(request) if connection.handle_shutdown(&request)? => break,
            Message::Request(request) => send(server.answer(request).into()),
            Message::Notification(notification) => _ = server.take_note(notification),
            Message::Response(_) => {}
        }
        // While keystrokes are waiting, a check would be out of date before it ended.
        if connection.receiver.is_empty() {
            server.diagnostics().for_each(|notification| send(notification.into()));
        }
    }
    drop(connection);
    Ok(threads.join()?)
}

impl Server {
    /// `None` if the notification is of no concern.
    fn take_note(&mut self, Notification { method, params }: Notification) -> Option<()> {
        let uri = params["textDocument"]["uri"].as_str()?.to_owned();
        match &*method {
            "textDocument/didOpen" => {
                self.documents.insert(uri.clone(), Document::new(&uri, params["textDocument"]["text"].as_str()?));
            }
            "textDocument/didChange" => {
                self.documents.get_mut(&uri)?.change(params["contentChanges"].as_array()?.last()?["text"].as_str()?);
            }
            "textDocument/didClose" => _ = self.documents.remove(&uri),
            // Any other graph may call or use the one that was saved.
            "textDocument/didSave" => {
                self.documents.values_mut().for_each(Document::forget);
                self.stale.extend(self.documents.keys().cloned());
            }
            _ => return None,
        }
        self.stale.insert(uri);
        Some(())
    }

    fn diagnostics(&mut self) -> impl Iterator<Item = Notification> {
        std::mem::take(&mut self.stale).into_iter().map(|uri| {
            let diagnostics = self.documents.get_mut(&uri).map(Document::diagnostics).unwrap_or_default();
            Notification::new(
                "textDocument/publishDiagnostics".into(),
                json!({ "uri": uri, "diagnostics": diagnostics }),
            )
        })
    }

    fn answer(&mut self, Request { id, method, params }: Request) -> Response {
        let handler: fn(&mut Document, usize) -> Option<Value> = match &*method {
            "textDocument/hover" => Document::hover,
            "textDocument/definition" => Document::definition,
            "textDocument/completion" => Document::completions,
            "textDocument/formatting" => |document, _| document.formatting(),
            _ => return Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("there is no `{method}`")),
        };
        let document = params["textDocument"]["uri"].as_str().and_then(|uri| self.documents.get_mut(uri));
        let at_cursor =
            |document: &mut Document| handler(document, positions::offset(&document.text, &params["position"]));
        Response::new_ok(id, document.and_then(at_cursor))
    }
}
