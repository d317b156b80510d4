import gzip

import numpy as np
import pytest

from subjmap import FileFormatError, read_experience

PLAIN = "left,right,action\n0.5,1.25,go on\n0.75,-2,turn\n1,3.5,go on\n1.5,4,\n"
OBSERVATIONS = [[0.5, 1.25], [0.75, -2], [1, 3.5], [1.5, 4]]
HEADER, BODY = PLAIN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(text, name="run.csv", **settings):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_experience(path, **settings)

    return read


DIALECTS = {
    "plain": PLAIN,
    "no header": BODY,
    "byte order mark": "\ufeff" + PLAIN,
    "windows lines": PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "spaces for commas": PLAIN.replace("go on", '"go on"').replace(",", "  "),
    "padded fields": PLAIN.replace(",", " , "),
    "capitals": "Left (m),Right (m),ACTION\n" + BODY,
    "title rows": "Run of 3 May,,\nRate,10,\n,,\n" + PLAIN,
    "title and no header": "Run of 3 May\n" + BODY,
    "series out of order": "s10,s2,action\n1.25,0.5,go on\n-2,0.75,turn\n3.5,1,go on\n4,1.5,\n",
    "units row": HEADER + "\nm,m,\n" + BODY,
    "blank rows": PLAIN.replace("\n", "\n,,\n\n"),
    "trailing commas": PLAIN.replace("\n", ",\n"),
    "commented header": "# " + PLAIN,
    "pandas": ",0,1,action\n" + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.splitlines())),
    "colour codes": PLAIN.replace("turn", "\x1b[31mturn\x1b[0m"),
    "typeset minus": PLAIN.replace("-", "−"),
    "NaN for no action": PLAIN.replace("4,\n", "4,NaN\n"),
}


@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_csv_dialects_give_the_same_experience(read, text):
    experience = read(text)
    assert experience.observations.tolist() == OBSERVATIONS
    assert experience.actions.tolist() == ["go on", "turn", "go on"]


def test_gzipped_table_with_encoding_option(read):
    packed = gzip.compress(PLAIN.encode("utf-16"))
    assert read(packed, "run.CSV.GZ", encoding="utf-16").observations.tolist() == OBSERVATIONS


def test_decompressed_size_limit(read, monkeypatch):
    monkeypatch.setattr("subjmap.readers.delimited_text.MAX_TABLE_BYTES", 1000)
    with pytest.raises(FileFormatError, match="limit of 1,000 bytes"):
        read(gzip.compress(BODY.encode() * 100), "run.csv.gz")


FAULTS = {
    "empty": "",
    "no rows": HEADER,
    "it has no rows": "left,right,cmd_v",
    "line 6 holds only '7'": PLAIN + "7\n",
    "'action' is empty": "s,action\n1,\n2,\n",
    "'cmd_v' holds text, such as '1 m'": "s,cmd_v,cmd_w\n1,1 m,0\n2,2 m,0\n",
    "encoding": PLAIN.encode("utf-16"),
    r"step 1 \(line 3, column 'right'\) holds nan": PLAIN.replace("-2", "nan"),
    "step 2 .* holds inf": PLAIN.replace("3.5", "inf"),
    "line 3, column 'right', holds '#DIV/0!'": PLAIN.replace("-2", "#DIV/0!"),
    "line 3 has 4 fields": PLAIN.replace("-2", "-2,7"),
    "line 3 has no action": PLAIN.replace("turn", ""),
    "'Go On' and others have 'go on'": PLAIN.replace("turn", "Go On"),
    "line 3 has an unmatched quote": PLAIN.replace("turn", '"turn'),
    "line 6, column 'left', holds 'left'": PLAIN + PLAIN,
    "oldest first": "step,time,s,action\n0,3,1,\n1,2,2,a\n2,1,3,b\n",
    "line 3, column 'x', holds '1.5-'": "s,action,x,y\n1,a,0,0\n2,a,1.5-,0\n3,,1,0\n",
    "line 3, column 'done', holds 'ture'": "s,action,done\n1,a,false\n2,a,ture\n3,,false\n",
    "line 2, column 'cmd_w', has no finite": "s,cmd_v,cmd_w\n1,0.5,\n2,0.5,1\n3,0.5,1\n4,,\n",
    "'Total' row": PLAIN + "Total,7,\n",
    "decimals or thousands": "s;action\n1,250;a\n999;b\n2,500;\n",
    "name it with action=": "p,q\n1,2\n3,4\n",
    "'battery' may or may not": "s1,s2,s3,battery,action\n1,2,3,9,a\n2,3,4,8,\n",
    "stops and starts again": "episode,s,action\n1,1,a\n2,2,a\n1,3,\n",
    "column 1 increases on almost every row": "".join(
        f"{step},{step % 3},a\n" for step in range(30)
    ),
    "'two' among numbers": "s,action\n1,1\n2,two\n3,1\n4,\n",
}


@pytest.mark.parametrize(("message", "text"), FAULTS.items(), ids=FAULTS)
def test_error_names_the_file_and_the_cause(read, message, text):
    with pytest.raises(FileFormatError, match=f"run.csv as a table: .*{message}"):
        read(text)


def test_metadata_columns_are_not_sensors(read):
    experience = read(
        "Timestamp,step,trueX,true_y,yaw,acc_x,reward,Action\n"
        "10:00:01,0,1,2,0.5,7,0,1\n10:00:02,1,3,4,0.25,8,1,\n"
    )
    assert experience.observations.tolist() == [[7], [8]]
    assert experience.infos["pose"].tolist() == [[1, 2, 0.5], [3, 4, 0.25]]
    assert experience.infos["reward"].tolist() == [0, 1]


@pytest.mark.parametrize("observation", ["s*", "2-3", ["S1", "s2"], "s1, s2", [2, 3]])
def test_observation_option_selects_columns(read, observation):
    text = "volts,s1,s2,key\n9,1,2,5\n8,3,4,\n"
    experience = read(text, observation=observation, action="key")
    assert experience.observations.tolist() == [[1, 2], [3, 4]]
    assert experience.actions.tolist() == [5]


@pytest.mark.parametrize(
    ("column_name", "markers"),
    [("episode", "aabb"), ("done", [False, True, False, True]), ("step", "0101")],
)
def test_episode_markers_split_the_table(read, column_name, markers):
    rows = zip(markers, "1234", ["up", "", "down", ""], strict=True)
    experience = read(
        f"{column_name},s,action\n" + "\n".join(",".join(map(str, row)) for row in rows)
    )
    assert experience.starts.tolist() == [0, 2]
    assert experience.actions.tolist() == ["up", "down"]


def test_action_label_is_not_read_as_a_header(read):
    assert read("1,cmd_left\n2,move\n3,\n").actions.tolist() == ["cmd_left", "move"]


def test_several_action_columns_form_a_vector(read):
    experience = read("s,cmd_v,cmd_w\n1,,\n2,0.5,1\n3,0.25,0\n")
    np.testing.assert_array_equal(experience.actions, [[0.5, 1], [0.25, 0]])


def test_tables_with_different_column_orders_are_not_mixed(tmp_path):
    (tmp_path / "1.csv").write_text("left,right,action\n1,2,go\n3,4,\n")
    (tmp_path / "2.csv").write_text("right,left,action\n2,1,go\n4,3,\n")
    with pytest.raises(FileFormatError, match="differ in name or order"):
        read_experience(tmp_path)
    experience = read_experience(tmp_path, observation="left,right")
    assert experience.observations.tolist() == [[1, 2], [3, 4]] * 2


def test_inapplicable_option_is_refused(read):
    with pytest.raises(ValueError, match="period= does not apply"):
        read(PLAIN, period=1)


def test_sonar_log_reads_with_or_without_its_header(read, shared_data):
    path = shared_data / "actions" / "sensor_readings_24.data.gz"
    experience = read_experience(path)
    bare = read(gzip.decompress(path.read_bytes()).split(b"\n", 1)[1], "bare.data", timing="next")
    assert experience.observations.shape == (5456, 24)
    np.testing.assert_array_equal(bare.observations, experience.observations)
    np.testing.assert_array_equal(bare.actions, experience.actions)
