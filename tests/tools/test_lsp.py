"""`hlolink lsp`, as an editor talks to it."""

import json
import re
import subprocess

from jobs import HLOLINK

MODULE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = mpi.allreduce sum %x : tensor<4xf32>
  %z = stablehlo.add %y, %y : tensor<4xf32>
  return %z : tensor<4xf32>
}"""
FILE = {"uri": "file:///main.mlir"}


def converse(text, *requests, flags=()):
    """What the server says once it has opened the text."""
    document = FILE | {"languageId": "mlir", "version": 1, "text": text}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        *requests,
        {"id": 9, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0"} | message) for message in messages]
    sent = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    done = subprocess.run(
        [HLOLINK, "lsp", *flags], input=sent.encode(), capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(body) for body in re.split(rb"Content-Length: \d+\s+", done.stdout)[2:-1]]


def test_it_knows_our_ops_and_stablehlos():
    place = {"textDocument": FILE, "position": {"line": 2, "character": 22}}
    question = {"id": 1, "method": "textDocument/definition", "params": place}
    published, answer = converse(MODULE, question)
    assert published["params"]["diagnostics"] == []
    assert answer["result"][0]["range"]["start"] == {"line": 1, "character": 2}


def test_it_reports_what_the_verifier_refuses():
    [published] = converse(MODULE.replace("sum", "xor"))
    [fault] = published["params"]["diagnostics"]
    assert "mpi.allreduce" in fault["message"] and fault["range"]["start"]["line"] == 1


def test_it_takes_the_flag_that_editors_pass():
    [published] = converse("", flags=["--stdio"])
    assert published["params"]["diagnostics"] == []
