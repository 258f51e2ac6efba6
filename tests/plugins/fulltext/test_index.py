import asyncio
import sqlite3
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pi_fulltext import Database, Index, IndexDamaged, Passage, excerpt, split_text

from pi import PiError

TEXTS = [
    "Build with the foo-bar flag",
    "The engine is written in C++ and is fast",
    "The driver is written in C and is small",
    "长期记忆保存在文件里",
    "测试数据库的端口是5433",
    "मेरी किताब मेज़ पर है",
    "कुतुब मीनार दिल्ली में है",
    "Connections are retried by useRetryPolicy",
    "An arrow => starts the body",
    "Le café est prêt",
    "設定ファイルを読み込む",
]


def run_with_index(database, operation):
    return asyncio.run(database.run(operation))


def search_texts(database, query, **options):
    return [
        match.text for match in run_with_index(database, lambda index: index.search(query, **{"limit": 10} | options))
    ]


@pytest.fixture(scope="module", params=[False, True], ids=["words", "substrings"])
def populated_database(request, tmp_path_factory):
    database = Database(tmp_path_factory.mktemp("index") / "index.db", substrings=request.param)
    run_with_index(database, lambda index: index.put("all", map(Passage, TEXTS)))
    return database


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "private" / "index.db", substrings=True)


@pytest.mark.parametrize(
    ("query", "expected_index"),
    [
        ("foo-bar", 0),
        ("c++", 1),
        ("written C++?", 1),
        ('"written in C and is small"', 2),
        ("记忆", 3),
        ("忆", 3),
        ("数据库端口是多少？", 4),
        ("5433", 4),
        ("किताब", 5),
        ("कुतुब।", 6),
        ("retry connection", 7),
        ("=>", 8),
        ("CAFE", 9),
        ("ファイル", 10),
        ("which flag builds?", 0),
    ],
)
def test_query_matches_only_expected_passage(populated_database, query, expected_index):
    assert search_texts(populated_database, query) == [TEXTS[expected_index]]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'"*^:(){}-+ \0\ud800', "NOT", "OR", "NEAR", "tags", "a", "记", "्"])).map("".join))
def test_arbitrary_query_is_not_a_syntax_error(populated_database, query):
    assert set(search_texts(populated_database, query)) <= set(TEXTS)


def test_parts_of_words_are_found_with_substrings(database):
    run_with_index(database, lambda index: index.put("code", map(Passage, TEXTS)))
    assert search_texts(database, "RetryPol") == [TEXTS[7]]


def test_source_is_replaced_appended_to_and_removed(database):
    run_with_index(database, lambda index: index.put("a", [Passage("old 记忆")]))
    run_with_index(database, lambda index: index.put("a", [Passage("new one")]))
    source = run_with_index(database, lambda index: index.put("a", [Passage("new\0two")], stamp="2", append=True))
    assert source.passage_count == 2
    assert source.byte_count == 14
    assert source.stamp == "2"
    assert search_texts(database, "old 记忆") == []
    assert search_texts(database, "new") == ["new two", "new one"]
    run_with_index(database, lambda index: index.remove("a"))
    assert search_texts(database, "new") == []
    assert run_with_index(database, Index.sources) == []


def test_tags_filter_results_and_titles_rank_higher(database):
    passages = [Passage("first", "port", tags=["x", "user"]), Passage("the port", tags=["y", "user"])]
    run_with_index(database, lambda index: index.put("a", [*passages, *map(Passage, TEXTS)]))
    assert search_texts(database, "port") == ["first", "the port"]
    assert search_texts(database, "port", tags=[["y", "z"], ["user"]]) == ["the port"]
    assert search_texts(database, "port", tags=[["y"], ["x"]]) == search_texts(database, "port", tags=[[]]) == []


def test_common_word_does_not_displace_rare_word(tmp_path):
    database = Database(tmp_path / "index.db")
    run_with_index(database, lambda index: index.put("a", [Passage("one zebra"), *[Passage("the horse")] * 5000]))
    assert search_texts(database, "the zebra", limit=1) == ["one zebra"]


@pytest.mark.parametrize("corruption", ["garbage", "empty", "truncated", "newer", "table"])
def test_corrupt_file_raises_once_and_is_deleted(database, corruption):
    run_with_index(database, lambda index: index.put("a", [Passage(f"word {number}") for number in range(500)]))
    data = database.path.read_bytes()
    if statement := {"newer": "PRAGMA user_version = 99", "table": "DROP TABLE words"}.get(corruption):
        connection = sqlite3.connect(database.path)
        connection.execute(statement)
        connection.close()
    else:
        database.path.write_bytes(
            {"garbage": b"?" * 9000, "empty": b"", "truncated": data[: len(data) // 2]}[corruption]
        )
    with pytest.raises(IndexDamaged):
        search_texts(database, "word")
    assert search_texts(database, "word") == []


def test_unopenable_path_is_reported_and_not_deleted(database):
    database.path.mkdir(parents=True)
    with pytest.raises(PiError, match=r"Cannot use the index .*index\.db"):
        search_texts(database, "word")
    assert database.path.is_dir()


def test_file_is_owner_only_and_supports_concurrent_creation(database):
    async def write_concurrently():
        await asyncio.gather(
            *(database.run(lambda index, name=name: index.put(name, [Passage("x")])) for name in "012345")
        )

    asyncio.run(write_concurrently())
    assert len(run_with_index(database, Index.sources)) == 6
    assert database.path.stat().st_mode & 0o777 == 0o600
    assert database.path.parent.stat().st_mode & 0o777 == 0o700


def test_cancelled_change_is_rolled_back(database):
    run_with_index(database, lambda index: index.put("a", [Passage("kept")]))
    started_event = threading.Event()

    def generate_endless_passages():
        while True:
            started_event.set()
            yield Passage("more")

    async def cancel_during_write():
        task = asyncio.create_task(database.run(lambda index: index.put("a", generate_endless_passages())))
        await asyncio.to_thread(started_event.wait)
        task.cancel()

    asyncio.run(cancel_during_write())
    assert search_texts(database, "kept") == ["kept"]
    assert search_texts(database, "more") == []


@given(st.text("ab \n记。"), st.integers(2, 20))
def test_chunks_concatenate_to_original_text(text, size):
    chunks = list(split_text(text, size))
    assert "".join(chunks) == text
    assert all(0 < len(chunk) <= size for chunk in chunks)


def test_excerpt_surrounds_rarest_word():
    text = "the line is fine\n" * 100 + "the disk failed\n" + "the line is fine\n" * 100
    result = excerpt(text, "the failing line", 100)
    assert "the disk failed" in result
    assert len(result) <= 102
