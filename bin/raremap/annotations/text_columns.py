"""Classification of a plain table's columns that are blank in its head, from the rows that are read later."""

import numpy as np
import pandas as pd

from raremap.formats.annotations.list_fields import is_text_column
from raremap.formats.annotations.reader import AnnotationReader
from raremap.formats.tables import is_missing


class UnclassifiedColumns:
    """The text of the columns `names`, which is withheld from parsing until all of it shows what a column holds."""

    def __init__(self, reader: AnnotationReader, names: list[str]) -> None:
        self._reader = reader
        self._batches: dict[str, list[pd.Series]] = {name: [] for name in names}

    def withhold_text(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Store the values of a batch, and return it with blanks for the values that are not scores."""
        masked_columns = {}
        for name, batches in self._batches.items():
            batches.append(rows[name][~is_missing(rows[name])])
            masked_columns[name] = rows[name].where(self._reader.is_score(rows[name]), "")
        return rows.assign(**masked_columns)

    def find_text_columns(self) -> list[str]:
        """Return the text columns, and raise `InputFileError` for a column of scores with an invalid value."""
        text_columns = []
        for name, batches in self._batches.items():
            if not np.any([len(batch) for batch in batches]):
                continue
            values = pd.concat(batches)
            if is_text_column(values, self._reader.missing_values):
                text_columns.append(name)
            else:
                self._reader.parse_max_scores(values, 1)
        return text_columns
