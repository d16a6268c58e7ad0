"""Protocol buffers order their keys anew in each process, and no result may follow that."""

from replay.formats.dataset import Dataset
from tests.helpers import HUMAN


def test_an_rlds_record_has_its_columns_in_name_order(data):
    record = Dataset(data / HUMAN).sources[0].read(0)
    assert len(record.columns) > 10
    assert list(record.columns) == sorted(record.columns)
