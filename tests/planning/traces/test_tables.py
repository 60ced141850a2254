import gzip
import io
import json
import os
import threading
import zipfile
from pathlib import Path

import polars as pl
import pytest

from sidecar.planning.traces import ReadOptions, TraceError, load_trace

HEADER = "time_s,input_tokens,output_tokens\n"
CLEAN = HEADER + "0.5,4808,10\n2,110,1200\n1234.25,7,8\n"
ROWS = [(0.0, 4808, 10), (1.5, 110, 1200), (1233.75, 7, 8)]
OBJECTS = [{"time_s": at + 0.5, "input_tokens": i, "output_tokens": o} for at, i, o in ROWS]
LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)
SHARED = Path(__file__).parents[4] / "shared/traces"


def rows(trace):
    return trace.requests.select("at", "input_tokens", "output_tokens").rows()


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "thousands": HEADER + '0.5,"4,808",10\n2,110,"1,200"\n"1,234.25",7,8\n',
    "German": HEADER.replace(",", ";") + "0,5;4.808;10\n2;110;1.200\n1.234,25;7;8\n",
    "French": HEADER.replace(",", ";") + "0,5;4\u202f808;10\n2;110;1 200\n1\xa0234,25;7;8\n",
    "counts with a point": CLEAN.replace("4808", "4808.0").replace("1200", "1.2E+03"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": ("Données\n" + CLEAN).encode("cp1252"),
    "CRLF, unended": CLEAN.replace("\n", "\r\n").rstrip(),
    "CR": CLEAN.replace("\n", "\r"),
    "names": CLEAN.replace(HEADER, " Time (s) ,PROMPT TOKENS,completionTokens\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "sep=,\nTime and tokens, March\n\n" + CLEAN,
    "comment": CLEAN + "# the end\n",
    "joined": CLEAN.replace("\n2,", "\n\ufeff" + HEADER + "2,"),
    "unsorted": HEADER + "1234.25,7,8\n0.5,4808,10\n2,110,1200\n",
    "trailing separators": CLEAN.replace("0\n", "0,,,,,,\n"),
    "quotes in a cell": HEADER[:-1]
    + ',q\n0.5,4808,10,a "b"\n2,110,1200, "a\n""b"",\n"\n1234.25,7,8,6',
    "an inch mark": HEADER[:-1] + ',q\n0.5,4808,10,27" wide\n2,110,1200,"a, b"\n1234.25,7,8,c',
    "two inch marks": HEADER[:-1] + ',q\n0.5,4808,10,27" wide\n2,110,1200,a\n1234.25,7,8,24"',
    "fenced": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": LINES,
    "JSON, untidy": "\ufeff// log\n" + LINES.replace("}\n", "},\r\n\r\n").replace("4808", '"4808"'),
    "JSON with NaN": LINES.replace("}", ', "cost": NaN}'),
    "JSON, half a character": json.dumps([row | {"prompt": "\ud83d"} for row in OBJECTS]),
    "JSON, a page": json.dumps({"data": OBJECTS, "meta": {"page": 1}}),
    "JSON array": json.dumps(OBJECTS, indent=2),
    "JSON, nested": LINES.replace('"input', '"usage": {"input').replace("}", "}}"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_however_it_was_saved(load, content):
    assert rows(load(content)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_row_of_several_lines_counts_as_one(load, refusal, encoding):
    lines = [f'{n},{n + 1},2,"é\r\n{"x," * n}"\r\n' for n in range(45)]
    content = HEADER[:-1] + ",note\r\n" + "".join(lines)
    assert rows(load(content.encode(encoding))) == [(n, n + 1, 2) for n in range(45)]
    assert "row 48, column 'input_tokens'" in refusal(f"{content}\r\n50,x,1".encode(encoding))


def test_a_late_row_settles_the_decimal_mark(load, refusal):
    early = HEADER.replace(",", ";") + "1,250;1;1\n2,500;1;1\n" * 40
    assert "row 2, column 'time_s': '1,250' is ambiguous" in refusal(early)
    assert load(early + "3,5;1;1\n").duration == 2.25
    assert load(early + "1,250,000;1;1\n").duration == 1_248_750


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "Title\n\n" + CLEAN + "\n3,many,1\n",
            "row 8, column 'input_tokens': 'many' is not a number",
        ),
        (CLEAN + "3,-1,1\n", "row 5, column 'input_tokens': '-1' is below zero"),
        (CLEAN + "3,1.5,1\n", "row 5, column 'input_tokens': '1.5' is not a whole number"),
        (CLEAN + "3,1e30,1\n", "row 5, column 'input_tokens': '1e30' is too large"),
        (CLEAN + "inf,1,1\n", "row 5, column 'time_s': 'inf' is not a number"),
        (CLEAN + ",1,1\n", "row 5, column 'time_s': '' is no time"),
        (CLEAN + "Total,9,9\n", "row 5, column 'time_s': 'Total' is not a number"),
        (CLEAN + "3,4,808,10\n", "row 5 has more cells than the header's 3"),
        (CLEAN + '3,"4,1\n4,1,1\n', "line 5: a quote is out of place or never closed"),
        ("9,1,1\n" + CLEAN, "row 1 holds data, but is above the header"),
        (HEADER, "there are no requests"),
        (" \n", "the file is empty"),
        ("a,b\n1,2\n", "--column time=NAME; the columns are 'a', 'b'"),
        ("time,input_tokens,prompt_tokens\n1,2,3\n", "choose with --column input_tokens=NAME"),
        (LINES + '\n{"time_s": 3, "input', "line 5 is not valid JSON"),
        ("\n" + LINES + '\n{"time_s": "soon"}', "row 6, column 'time_s': 'soon' is not a number"),
        (
            '{"time_s": 1, "input_tokens": [1]}',
            "row 1, column 'input_tokens': '[1]' is not a number",
        ),
        (LINES + '{"time_s": 3, "inp}\n' + LINES, "line 4 is not valid JSON"),
        (LINES + '{"level": "info"}', "row 4, column 'time_s': '' is no time"),
        ("[{]", "not valid JSON"),
        (gzip.compress(CLEAN.encode())[:-12], "the gzip file is cut short"),
        (b"PK\x03\x04....", "not a workbook"),
        (b"PAR1....", "the file is cut short"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_fault_is_named(refusal, content, message):
    said = refusal(content)
    assert message in said
    assert "trace.csv: " in said


def test_a_stray_quote_that_swallows_rows_gets_a_note(load):
    content = HEADER[:-1] + ',q\n1,5,5,a\n2,5,5,"hello\n3,5,5,b\n4,5,5,27"\n5,5,5,c'
    assert any("cell at line 3 holds lines that look like rows" in n for n in load(content).notes)
    assert not any("quoted" in note for note in load(SAVED["quotes in a cell"]).notes)


@pytest.mark.parametrize("name", ["date-and-time.xlsx", "dates-from-1904.xlsx"])
def test_a_workbook_s_time_cells_are_joined_to_its_date_cells(load, name):
    trace = load((Path(__file__).with_name("saved") / name).read_bytes())
    # 2026-03-02 10:00:00.25 UTC.
    assert (trace.requests.height, trace.start) == (6, 1_772_445_600.25)


def test_a_date_saved_as_its_number_is_named(refusal):
    message = refusal("date,time,input_tokens\n46083,10:00:00,5\n46083,10:00:07,6\n")
    assert "format that column as a date" in message


def test_an_unknown_count_stays_unknown_and_the_row_stays(load):
    trace = load(CLEAN + "2000,,n/a\n")
    assert rows(trace) == [*ROWS, (1999.5, None, None)]
    assert any("input_tokens is unknown in 1 of the rows, first in row 5" in n for n in trace.notes)


def test_columns_can_be_mapped_and_ignored(load, refusal):
    content = "Wann;Rein;Raus;Art;model;status\n1;2;3;Batch;m;fine\n"
    columns = {"time": "wann", "input_tokens": "Rein", "output_tokens": "RAUS", "class": "Art"}
    trace = load(content, columns=columns | {"model": ""})
    assert trace.requests.select("input_tokens", "class", "model").row(0) == (2, "batch", None)
    assert "no column is named 'Zeit'" in refusal(content, columns=columns | {"time": "Zeit"})
    assert "did you mean 'input_tokens'?" in refusal(content, columns={"input_token": "Rein"})
    assert "'fine' is not one of completed" in refusal(
        content, columns=columns | {"outcome": "status"}
    )


def test_a_key_that_first_appears_late_is_read(load):
    trace = load(LINES * 1000 + '{"time_s": 2000, "input_tokens": 1, "class": "batch"}')
    assert trace.requests["class"].to_list() == [None] * 3000 + ["batch"]


def test_parquet_with_its_own_types(tmp_path):
    times = pl.Series([1_700_000_001_500, 1_700_000_000_000]).cast(pl.Datetime("ms", "Asia/Tokyo"))
    pl.DataFrame({"ts": times, "prompt_tokens": [3, 4]}).write_parquet(tmp_path / "[x].parquet")
    trace = load_trace([tmp_path / "[x].parquet"])
    assert (trace.start, rows(trace)) == (1_700_000_000, [(0, 4, None), (1.5, 3, None)])


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert rows(load_trace([pipe])) == ROWS


def test_progress_rises_to_one(tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for number, file in enumerate(files):
        file.write_text(HEADER + f"{number},1,1\n" * 200)
    shares = []
    load_trace(files, ReadOptions(), shares.append)
    assert shares == [0.5, 1]


def test_a_missing_file_and_a_folder(tmp_path):
    for path, reason in ((tmp_path / "absent.csv", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(TraceError, match=reason):
            load_trace([path])


def test_burstgpt_counts_in_seconds_and_zero_is_a_failure(load):
    trace = load(
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        "5,ChatGPT,472,18,490,Conversation log\n45,GPT-4,1087,0,1087,API log\n"
    )
    assert rows(trace) == [(0, 472, 18), (40, 1087, None)]
    assert trace.requests["outcome"].to_list() == ["completed", "upstream_error"]
    assert not trace.measured


@pytest.mark.skipif(not SHARED.exists(), reason="the public traces are not here")
def test_the_public_traces():
    file = SHARED / "conversation_trace.jsonl"
    expected = [json.loads(line) for line in file.read_text().splitlines()]
    mooncake = load_trace([file])
    assert rows(mooncake) == [
        (row["timestamp"] / 1000, row["input_length"], row["output_length"]) for row in expected
    ]
    assert mooncake.requests["prefix_ids"].to_list() == [row["hash_ids"] for row in expected]
    assert (mooncake.grid_s, mooncake.block_tokens) == (3, 512)
    azure = load_trace([SHARED / "AzureLLMInferenceTrace_code.csv"])
    assert (azure.requests.height, round(azure.duration), azure.grid_s) == (8819, 3436, None)


@pytest.mark.parametrize("content", ["time_s\n0\n5\n", "time_s,size\n0,7\n5,7\n"])
def test_times_alone_are_a_trace_that_says_what_it_lacks(load, content):
    trace = load(content)
    assert rows(trace) == [(0, None, None), (5, None, None)]
    assert any("--column input_tokens=NAME" in note for note in trace.notes)


def workbook(**sheets):
    """Text is a string, and a float in a list is a date, as its number of days."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return (
            f'<c s="1"><v>{value[0]}</v></c>'
            if isinstance(value, list)
            else f"<c><v>{value}</v></c>"
        )

    def links(kind, *targets):
        each = (
            f'<Relationship Id="{t}" Type="{office}/{kind}" Target="{t}.xml"/>' for t in targets
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", links("officeDocument", "xl/workbook"))
        archive.writestr("xl/_rels/workbook.xml.rels", links("worksheet", *sheets))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook {main} xmlns:r="{office}"><sheets>{listed}</sheets></workbook>',
        )
        archive.writestr(
            "xl/styles.xml",
            f'<styleSheet {main}><cellXfs><xf/><xf numFmtId="22"/></cellXfs></styleSheet>',
        )
        for name, table in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in table)
            archive.writestr(
                f"xl/{name}.xml", f"<worksheet {main}><sheetData>{body}</sheetData></worksheet>"
            )
    return saved.getvalue()


def test_a_workbook_s_requests_are_found_on_any_sheet(load, refusal):
    data = [["Usage"], [], ["Started", "Input tokens", "Output tokens"]]
    data += [[[46097.75 + at / 86_400], given, written] for at, given, written in ROWS]
    trace = load(workbook(notes=[["Read me"]], march=data, empty=[]))
    assert (trace.start, rows(trace)) == (1_773_684_000, ROWS)
    assert "row 7, column 'Input tokens'" in refusal(workbook(march=[*data, [[46098], "x", 1]]))
    assert "'march' and 'april' both hold requests" in refusal(workbook(march=data, april=data))


def with_ids(*sizes):
    each = ({"time_s": 0, "isl": tokens, "hash_ids": list(range(ids))} for tokens, ids in sizes)
    return "\n".join(map(json.dumps, each))


@pytest.mark.parametrize(
    ("sizes", "block", "said"),
    [
        ([(1024, 64), (1024, 64)], 16, "covers 16 tokens"),
        ([(1030, 3), (7000, 14)], 512, "covers 512 tokens"),
        ([(1000, 15), (70, 1)], 64, "covers 64 tokens"),
        ([(9_950, 100), (19_990, 200)], 100, "covers 100 tokens"),
        ([(4000, 1), (9000, 1)], 512, "512 is assumed"),
        ([(100, 10), (4000, 10)], None, "the ids were left out"),
    ],
)
def test_the_size_of_a_prefix_block_comes_from_the_lengths(load, sizes, block, said):
    trace = load(with_ids(*sizes))
    assert (trace.block_tokens, trace.has("prefix_ids")) == (block, block is not None)
    assert said in trace.notes[-1]
    assert load(with_ids(*sizes), block_tokens=8).block_tokens == 8


def test_a_model_has_one_spelling_and_a_team_keeps_its_own(load):
    names = ["LLAMA", "Llama", "Llama", "llama:latest", "llama:70b"]
    trace = load("time_s,model,team\n" + "".join(f"0,{name},{name}\n" for name in names))
    assert trace.requests["model"].to_list() == ["Llama"] * 4 + ["llama:70b"]
    assert trace.requests["team"].to_list() == names
