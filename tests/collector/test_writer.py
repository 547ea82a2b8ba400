import os

from collector.store import Store
from tests.support.server import until
from tests.support.stored import content, texts


async def test_a_pause_after_much_work_brings_a_checkpoint_and_writing_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("collector.writer.REST_SECONDS", 0.05)
    with Store(tmp_path) as store:
        store.write([content(os.urandom(1500).hex()) for _ in range(1000)])
        store.flush()
        await until(lambda: not list(tmp_path.glob("*.wal")))
        store.write([content("later")])
        assert len(texts(store)) == 1001
