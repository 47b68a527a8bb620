"""YAML and JSON files of settings, read without YAML's guesses of types."""

from pathlib import Path
from typing import Any

import yaml

from raremap.errors import InputFileError
from raremap.formats.text_files import open_text, translate_read_errors

_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.SafeLoader):
    """Keeps every scalar but null as text, because YAML 1.1 reads `20002_1065` as 200021065 and `010` as 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        character: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL_TAG, _MERGE_TAG)]
        for character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """Refuse a repeated key, whose later value would silently replace the earlier one."""
        line_numbers: dict[str, int] = {}
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in line_numbers:
                lines = f"lines {line_numbers[key]} and {key_node.start_mark.line + 1}"
                raise yaml.YAMLError(f"the key '{key}' is on both {lines}. Merge them into one.")
            line_numbers[key] = key_node.start_mark.line + 1
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """Return the file's content, with `None` for null or empty scalars and text for all others."""
    with translate_read_errors(path), open_text(path) as stream:
        try:
            return yaml.load(stream.read(), _TextLoader)
        except yaml.YAMLError as error:
            raise InputFileError(path, f"the file is not valid YAML: {' '.join(str(error).split())}") from None
