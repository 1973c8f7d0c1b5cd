import sqlalchemy as sa

from storage.schema.sentence_text import SentenceText
from vlmdiff.sentences import say, to_stored


def test_a_column_keeps_a_message_and_gives_any_other_text_back_as_it_was():
    table = sa.Table("said", sa.MetaData(), sa.Column("text", SentenceText))
    texts = [say("line {number}", number=4), "line 4", '\x1e{"message": "other"}', "", None]
    with sa.create_engine("sqlite://").begin() as connection:
        table.create(connection)
        connection.execute(table.insert(), [{"text": text} for text in texts])
        connection.execute(sa.text("INSERT INTO said VALUES (:text)"), {"text": "\x1eof an earlier release"})
        read = connection.scalars(sa.select(table.c.text)).all()
    assert list(map(to_stored, read)) == [*map(to_stored, texts), "\x1eof an earlier release"]
