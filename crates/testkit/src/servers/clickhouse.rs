use super::{Home, Server, curl};
use crate::peers::{free_port, is_listening, python_with};

/// No recent server is packaged. So this is ClickHouse's own engine, chDB, behind a stand-in for its HTTP interface.
const FRONT: &str = "
import http.server, sys, chdb.session
session = chdb.session.Session('db')
class Front(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        statement = self.rfile.read(int(self.headers['Content-Length'])).decode()
        try: status, answer = 200, session.query(statement, 'TabSeparated').bytes()
        except Exception as error: status, answer = 400 if 'CANNOT_PARSE' in str(error) else 500, str(error).encode()
        self.send_response(status); self.send_header('Content-Length', len(answer)); self.end_headers(); self.wfile.write(answer)
http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), Front).serve_forever()";

pub struct ClickHouse {
    pub port: u16,
    _running: (Server, Home),
}

impl ClickHouse {
    pub fn new() -> Option<Self> {
        let (mut python, home, port) = (python_with("chdb", &["chdb==4.6.0"], FRONT)?, Home::new(), free_port());
        let server = home.spawn(python.arg(port.to_string()));
        home.wait_until("ClickHouse", || is_listening(port));
        Some(Self { port, _running: (server, home) })
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let (status, answer) = curl(self.port, "POST", "/", &["--data-binary", statement]);
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&answer));
        String::from_utf8(answer).unwrap()
    }
}
