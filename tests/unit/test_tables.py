"""Tables as people publish them are read as they are meant, or stop with choices that work."""

import pytest
from choosing import choices
from drawing import Folder, photo
from harness import judged

from shardsmith.errors import ConfigError
from shardsmith.model.samples import File

BOX = (8, 12, 40, 36)


@pytest.fixture
def read(tmp_path):
    raw = Folder(tmp_path / "raw")
    for stem in "abc":
        raw.put(f"images/{stem}.jpg", photo(stem))

    def reading(text, file="labels.csv", task=None, **source):
        raw.put(file, text)
        return judged(raw.root, source=source, task=task)

    reading.raw = raw
    return reading


def of(found, stem):
    return found.objects.get(f"images/{stem}.jpg")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("image,xmin,ymin,xmax,ymax\na.jpg,8,12,40,36\n", "object"),
        ("a.jpg,8,12,40,36\n", "object"),
        (",image,xmin,ymin,xmax,ymax,notes\n0,a.jpg,8,12,40,36,blurred\n", "object"),
        (
            'image_id,width,height,bbox,source\na,96,64,"[8.0, 12.0, 32.0, 24.0]",farm_1\nb,96,64,"[60,40,9,9]",x\n',
            "object",
        ),
        (
            "id,annotations\na,\"[{'x': 8, 'y': 12, 'width': 32, 'height': 24}]\"\nb,\"[[60, 40, 9, 9]]\"\nc,[]\n",
            "object",
        ),
        ('Unnamed: 0,img_id,bbox,area,species\n0,a,"(8, 12, 40, 36)",768,fox\n', "fox"),
        ("image_id,class_name,class_id,x_min,y_min,x_max,y_max\na,fox,3,8,12,40,36\nb,owl,1,1,1,9,9\n", "fox"),
        ("patientId,x,y,width,height,Target\na,8,12,32,24,1\nb,,,,,0\n", "1"),
    ],
)
def test_table_of_boxes_needs_no_setting(read, text, label):
    found = read(text)
    assert of(found, "a") == [(label, BOX)]
    assert "quarantined" not in {one.status for one in found.samples}


def test_cell_may_hold_several_boxes(read):
    found = read("image_name,BoxesString,domain\na.jpg,8 12 40 36;1 2 30 40,x\nb.jpg,no_box,y\n", box_layout="xyxy")
    assert (of(found, "a"), of(found, "b")) == ([("object", BOX), ("object", (1, 2, 30, 40))], [])


@pytest.mark.parametrize("cells", [",,,", "NaN,NaN,NaN,NaN", "#N/A,#N/A,#N/A,#N/A", "8,12,,"])
def test_class_without_a_box_withholds_its_image(read, cells):
    found = read(f"file,class,xmin,ymin,xmax,ymax\na.jpg,fox,{cells}\nb.jpg,,,,,\nc.jpg,No finding,,,,\n")
    assert found.objects == {"images/b.jpg": [], "images/c.jpg": []}
    assert found.outcomes["images/a.jpg"][0] == "quarantined"
    assert "xm" in found.message("images/a.jpg")


@pytest.mark.parametrize(
    "text",
    [
        "filename,fox,owl\na.jpg,1,1\nb.jpg,,1\nc.jpg,1,\n",
        "filename, fox, owl\na.jpg, 1.0, 1.0\nb.jpg, 0.0, 1.0\nc.jpg, 1.0, 0.0\n",
        ",filename,fox,owl,Remarks\n0,a.jpg,TRUE,TRUE,\n1,b.jpg,FALSE,TRUE,dark\n2,c.jpg,TRUE,FALSE,\n",
        "filename,checked by,age,fox,owl\na.jpg,first,31,x,x\nb.jpg,second,45,,x\nc.jpg,,28,x\n",
        "image_id,fox,owl\na,1,1\nb,-1,1\nc,1,-1\n",
        "id,labels\na,\"['fox', 'owl']\"\nb,['owl']\nc,['fox']\n",
    ],
)
def test_table_of_tags_is_read_however_it_is_filled_in(read, text):
    found = read(text, task="multilabel")
    assert [of(found, stem) for stem in "abc"] == [["fox", "owl"], ["owl"], ["fox"]]


def test_classes_may_be_named_like_the_sides_of_a_box(read):
    found = read("filename,left,right,mask\na.jpg,1,0,0\nb.jpg,0,1,0\nc.jpg,0,0,1\n")
    assert [of(found, stem) for stem in "abc"] == [["left"], ["right"], ["mask"]]


@pytest.mark.parametrize("cell", ["#N/A", "NaN", "maybe", "7", "-1"])
def test_odd_mark_withholds_only_its_image_and_is_named(read, cell):
    found = read(f"filename,fox,owl\na.jpg,1,0\nb.jpg,{cell},1\nc.jpg,,\n", task="multilabel")
    assert found.objects == {"images/a.jpg": ["fox"]}
    assert f"the column 'fox' has '{cell}'" in found.message("images/b.jpg")
    assert found.outcomes["images/c.jpg"] == ("skipped", "annotation-missing")


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("file,colour,animal\na.jpg,red,fox\nb.jpg,grey,owl\n", [["red"], ["fox"]]),
        ("file,class,category\na.jpg,fox,wild\nb.jpg,owl,wild\n", [["fox"], ["wild"]]),
        ("file,species,young,old\na.jpg,fox,1,0\nb.jpg,owl,0,1\n", [["young"], ["fox"]]),
        (
            "file,weather,xmin,ymin,xmax,ymax\na.jpg,fog,8,12,40,36\nb.jpg,sun,1,1,9,9\nb.jpg,sun,2,2,20,20\n",
            [[("fog", BOX)], [("object", BOX)]],
        ),
        ("file,class,x,y,w,h\na.jpg,fox,30,20,20,10\n", [[("fox", (30, 20, 50, 30))], [("fox", (20, 15, 40, 25))]]),
        (
            "file,class,p,q,r,s\na.jpg,fox,30,20,40,30\n",
            [[("fox", (30, 20, 40, 30))], [("fox", (10, 5, 50, 35))], [("fox", (30, 20, 70, 50))], ["fox"]],
        ),
    ],
)
def test_table_with_several_readings_offers_each(read, text, readings):
    assert [of(read(text, **settings), "a") for settings in choices(lambda: read(text))] == readings


def test_choice_of_a_class_builds_beside_a_test_table(read):
    read.raw.put("test.csv", "id_code,age\nc,50\n")
    read.raw.put("sample_submission.csv", "id_code,grade\nc,0\n")
    text = "id_code,age,grade\na,31,2\nb,45,0\n"
    offered = choices(lambda: read(text, "train.csv"))
    assert read(text, "train.csv", **offered[1]).objects == {"images/a.jpg": ["2"], "images/b.jpg": ["0"]}


@pytest.mark.parametrize("test", ["id,label\nc,\n", "id,label\nc,-1\n", "id\nc\n"])
def test_test_table_without_labels_gives_no_background(read, test):
    read.raw.put("test.csv", test)
    assert read("id,label\na,fox\nb,owl\n", "train.csv", task="multilabel").objects.keys() == {
        "images/a.jpg",
        "images/b.jpg",
    }


def test_sample_submission_is_never_read_nor_hides_class_folders(tmp_path):
    raw = Folder(tmp_path / "raw")
    for name in ("train/fox/a.jpg", "train/owl/b.jpg", "test/c.jpg"):
        raw.put(name, photo(name))
    raw.put("sample_submission.csv", "id,label\nc,0\n")
    assert judged(raw.root).objects == {"train/fox/a.jpg": ["fox"], "train/owl/b.jpg": ["owl"]}


@pytest.mark.parametrize("file", ["labels.csv", "images/metadata.csv"])
@pytest.mark.parametrize("heading", ["caption", "what"])
def test_captions_are_never_classes(read, file, heading):
    found = read(f"file_name,{heading}\na.jpg,A fox sits on a wall\nb.jpg,An owl flies over the barn\n", file)
    assert found.spec.rules.task.name == "captions"


def test_sentences_under_the_heading_label_stop_the_build(read):
    with pytest.raises(ConfigError, match="'label' holds captions or classes"):
        read("file_name,label\na.jpg,A fox sits on a wall\nb.jpg,An owl flies over the barn\n")


def test_captions_without_a_header_are_never_classes(read):
    assert read("a.jpg,A fox sits on a wall\nb.jpg,An owl flies over the barn\n").spec.rules.task.name == "captions"


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("file,class,score,xmin,ymin,xmax,ymax\na.jpg,fox,0.25,8,12,40,36\na.jpg,owl,,1,1,30,30\n", [0.25, None]),
        ("file,label,confidence\na.jpg,fox,85%\n", [0.85]),
        ("ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,fox,1,0.1,0.5,0.1,0.5\n", [None]),
    ],
)
def test_scores_reach_the_objects(read, text, scores):
    layout = read(text, "scored.csv", min_score=0).layout
    path = read.raw.root / "scored.csv"
    entries = layout.read(File(path.name, str(path), path.stat().st_size, ""))
    assert [item.score for entry in entries for item in entry.annotation.objects] == scores


def test_table_with_no_header_may_be_parted_by_spaces_and_have_its_column_named_by_number(read):
    text = "images/a.jpg  1.0    fox\nimages/b.jpg  0.5    owl\n"
    with pytest.raises(ConfigError, match=r"--set columns\.label=2 for '1\.0'"):
        read(text)
    assert read(text, columns={"label": "3"}).objects == {"images/a.jpg": ["fox"], "images/b.jpg": ["owl"]}
