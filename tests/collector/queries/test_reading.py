import pytest

from collector.queries.reading import reading
from collector.store import StoreError
from tests.support.scenes import Scene


def test_one_reading_sees_one_moment(store):
    with reading(store) as db:
        assert db.value("SELECT count(*) FROM runs") == 0
        Scene(store)
        store.flush()
        assert db.value("SELECT count(*) FROM runs") == 0
    with reading(store) as db:
        assert db.value("SELECT count(*) FROM runs") == 1


def test_a_failure_of_the_database_is_a_store_error(store):
    with pytest.raises(StoreError, match="cannot be read"), reading(store) as db:
        db.rows("SELECT error('out of memory')")
