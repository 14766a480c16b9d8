"""Detect a column of postcodes by its name. Their digits are not quantities."""

import re

from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.identifiers import normalize_name

# The term must end the name, and not follow a preposition: `zip_population` and `income_by_zip` are quantities.
POSTCODE_NAME = re.compile(
    r"(?:(?<![a-z])(?<!\bby )(?<!\bper )(?<!\bin )"
    r"(?:zip|postal|plz|cep|zcta|(?:zip|post|postal|pin) ?(?:code|cd)s?|postleitzahl|postnummer|c[oó]digo postal)"
    r"|zipcode|postcode|postalcode|邮编|邮政编码|郵遞區號|郵便番号|우편번호)"
    r"(?: ?(?:[0-9]+|prefix))?$"
)


def is_postcode_name(name: str) -> bool:
    return POSTCODE_NAME.search(normalize_name(name)) is not None


def is_postcode_column(profile: ColumnProfile) -> bool:
    """Return True if the column is categorical because of its name. `--use` keeps a numeric one as numbers."""
    if profile.is_matrix_column or not is_postcode_name(profile.name):
        return False
    if profile.has_fractions or profile.summary.category_order:
        return False
    return not (profile.is_forced and profile.is_numeric)
