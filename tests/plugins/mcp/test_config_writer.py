import json
import random

import pytest
from pi_mcp.config_writer import edit_entry

from pi.utils import read_config_file

COMMENTED_CONFIG = """// my servers
{
    "mcpServers": {
        "a": {
            "url": "http://localhost/*", // "not": {a key
            "disabled": false,
            "args": [1, /* ] */ 2] // last
        },
        /* keep b */
        "b": {"command": "x"}
    }
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_edit_preserves_comments_and_formatting(pi, encoding):
    path = pi.write(pi.agent_dir / "mcp.json", COMMENTED_CONFIG.encode(encoding))
    await pi.run("/mcp disable a")
    expected = COMMENTED_CONFIG.replace('            "disabled": false,\n', "")
    assert path.read_text() == expected.replace("2] // last", '2], // last\n            "enabled": false')


def test_edit_of_random_documents_updates_the_entry_and_keeps_comments(tmp_path):
    rng = random.Random(1)
    path = tmp_path / "mcp.json"

    def generate_padding():
        return rng.choice(["", "", " ", "\n\t", ' // note, "}\n', "/* note{ */"])

    def generate_entry():
        keys = rng.sample(["url", "é", 'q"//'], rng.randrange(4))
        return {key: rng.choice([None, -1.5e-9, "*/ ,}", [{}, []], {"x": 1}, {}]) for key in keys}

    for _ in range(200):
        names = rng.choices("abc", k=rng.randrange(4))
        members = [f'{generate_padding()}"{name}":{json.dumps(generate_entry())}{generate_padding()}' for name in names]
        members_text = ",".join(members) + rng.choice(["", ","] if names else [""]) + generate_padding()
        servers_member = f'"mcpServers"{generate_padding()}:{generate_padding()}{{{members_text}}}'
        root_object = f"{{{generate_padding()}{servers_member}{generate_padding()}}}"
        document_text = f"{generate_padding()}{root_object}{generate_padding()}"
        text = rng.choice([document_text] * 8 + [generate_padding(), '{"mcpServers": null}'])
        path.write_text(text)
        other_entries = {
            name: fields for name, fields in (read_config_file(path).get("mcpServers") or {}).items() if name != "a"
        }
        new_fields = rng.choice([None, generate_entry()])
        edit_entry(path, "a", lambda _, new_fields=new_fields: new_fields, private=False)
        assert read_config_file(path) == {
            "mcpServers": other_entries | ({} if new_fields is None else {"a": new_fields})
        }, text
        assert path.read_text().count("note") == text.count("note"), text
