"""Tests of oversized specs, and of the encodings and characters that editors and web pages introduce."""

import pytest

from matdesign.config.load import load_spec
from matdesign.errors import SpecError

BASE_SPEC = "data: lab.csv\ninputs: [a]\noutputs: [y]\n"
NESTED_ALIASES = "k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40))
INVALID_SPECS = {
    "1 MB at most": BASE_SPEC + "#" * 1_000_000,
    "aliases expanded": BASE_SPEC + NESTED_ALIASES,
    "20,000 keys and values": BASE_SPEC + f"seed: [{'1,' * 20_000}]",
    "at most 200, not 201": f"inputs: [{', '.join(f'x{n}' for n in range(201))}]\noutputs: [y]",
    "longer than 10,000": BASE_SPEC + f"derived: {{d: {'a + ' * 3000}a}}",
    "Write a path with /": BASE_SPEC.replace("lab.csv", '"C:\\Users\\lab.csv"'),
    "straight quotes": BASE_SPEC + "constraints: [\u201ca > 1\u201d]",
    "Take out the ```": f"```yaml\n{BASE_SPEC}```",
    "control character": BASE_SPEC + "\0",
    "not a known encoding": BASE_SPEC.replace("lab.csv", "{path: lab.csv, encoding: ansi-ish}"),
}


@pytest.mark.parametrize("message", INVALID_SPECS)
def test_oversized_or_malformed_spec_is_rejected(tmp_path, message):
    (tmp_path / "lab.yaml").write_text(INVALID_SPECS[message], encoding="utf-8")
    with pytest.raises(SpecError, match=message):
        load_spec(tmp_path / "lab.yaml")


@pytest.mark.parametrize(
    "content",
    [BASE_SPEC.encode("utf-8-sig"), BASE_SPEC.encode("utf-16"), BASE_SPEC.replace(" ", "\N{NO-BREAK SPACE}").encode()],
)
def test_spec_loads_with_bom_utf16_or_nonbreaking_spaces(tmp_path, content):
    (tmp_path / "lab.yaml").write_bytes(content)
    assert load_spec(tmp_path / "lab.yaml").spec.data.path == "lab.csv"
