import codecs

import pytest

from fal_core.config.files import patch_config_text, read_yaml
from fal_core.errors import InputError
from fal_core.utils.text import read_lines

TEXT = "name: café\nlabel: 球\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_lines_and_yaml_accept_the_same_encodings(tmp_path, bom, encoding, newline):
    (path := tmp_path / "file").write_bytes(bom + TEXT.replace("\n", newline).encode(encoding))
    assert read_lines(path) == ["name: café", "label: 球"]
    assert read_yaml(path) == {"name": "café", "label": "球"}


@pytest.mark.parametrize("read_file", [read_lines, read_yaml])
@pytest.mark.parametrize("content", ["name: café\n".encode("cp1252"), TEXT.encode("utf-16")[:-1]])
def test_undecodable_file_is_rejected_by_name(tmp_path, read_file, content):
    (path := tmp_path / "classes.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"classes\.txt is not UTF-8 text; save it as UTF-8"):
        read_file(path)


@pytest.mark.parametrize("text", ["# café\n", "# café\nrounds:\n  budget: 1\n"])
def test_patching_a_utf16_config_keeps_its_comments(tmp_path, text):
    (path := tmp_path / "fal.yaml").write_bytes(
        patch_config_text(text.encode("utf-16"), "rounds", {"budget": 7})
    )
    assert read_yaml(path) == {"rounds": {"budget": 7}}
    assert "# café" in read_lines(path)
