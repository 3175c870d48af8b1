import pickle
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation.concurrency import map_ahead
from maskcount.annotation.edits import add_box
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects, make_square_boxes
from maskcount.annotation.project import update_project
from maskcount.annotation.proposal import Match
from maskcount.annotation.storage import get_cache_directory
from maskcount.inference.count_settings import pin_exemplars, read_count_settings, remove_exemplar, unpin_exemplar
from maskcount.inference.directory_images import MAX_RECENT_COUNT, MAX_SOURCE_COUNT
from maskcount.inference.pipeline import MissingExemplarsError, NotCachedError, Pipeline, fit_boxes
from maskcount.inference.proposal_cache import ProposalCache
from maskcount.training.directory_evaluation import evaluate_directory

BERRIES = {"red": "berry", "pink": "berry"}
SCENE = {"red": 8, "pink": 6, "orange": 4}


def list_digests(pipeline):
    return [choice.exemplar.digest for choice in pipeline.exemplars]


def test_one_finished_image_counts_the_others(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", BERRIES, **SCENE)
    record, centers = write_discs(tmp_path / "b.png", red=5, pink=7, orange=3)
    result = create_disc_pipeline(tmp_path).count(record)
    assert (result.original.scores >= result.original.threshold).sum() == 5 + 3
    np.testing.assert_allclose(result.get_points("berry"), np.vstack([centers["red"], centers["pink"]]))
    with pytest.raises(MissingExemplarsError):
        create_disc_pipeline(tmp_path, use_learning=False).count(record)
    [outcome] = create_disc_pipeline(tmp_path, use_learning=False).count_all([record])
    assert isinstance(outcome, MissingExemplarsError)


def test_objects_without_a_candidate_are_found(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", {"red": "berry", "blue": "berry"}, red=8, blue=6)
    plain = write_discs(tmp_path / "b.png", red=5, blue=4)[0]
    boxed = write_discs(tmp_path / "c.png", {"red": "berry"}, Status.DRAFT, point_count=0, red=5, blue=4)[0]
    pipeline = create_disc_pipeline(tmp_path)
    assert [pipeline.count(record).count for record in (plain, boxed)] == [9, 9]
    assert create_disc_pipeline(tmp_path, use_learning=False).count(boxed).count == 5


def test_labels_are_learned(create_disc_pipeline, write_discs, tmp_path):
    scene = {"red": 6, "blue": 6, "orange": 5}
    write_discs(tmp_path / "a.png", {"red": "ripe", "blue": "unripe", "orange": "unripe"}, **scene)
    result = create_disc_pipeline(tmp_path).count(write_discs(tmp_path / "b.png", **scene)[0])
    assert (result.original.point_labels == "ripe").sum() == 11
    assert result.counted_annotation.counts == {"ripe": 6, "unripe": 11}


def test_rejections_in_a_draft_teach_other_images(create_disc_pipeline, write_discs, tmp_path):
    draft, centers = write_discs(tmp_path / "a.png", {"red": "berry"}, Status.DRAFT, point_count=0, red=6, orange=6)
    record = write_discs(tmp_path / "b.png", red=5, orange=4)[0]
    pipeline = create_disc_pipeline(tmp_path)
    assert pipeline.count(record).count == 9
    annotation = replace(draft.read_annotation(), rejected=Objects.from_points(centers["orange"], "berry"))
    cell = (0.0, 0.0, 640.0, 480.0)
    points = Objects.from_points(centers["red"][3:], "berry")
    annotation = replace(annotation, objects=annotation.objects.append(points), checked_cells=(cell,))
    pipeline.reload(unsaved={draft: annotation})
    assert pipeline.count(record).count == 5


def test_corrections_in_a_draft_do_not_shift_other_images(create_disc_pipeline, write_discs, tmp_path):
    draft, centers = write_discs(tmp_path / "a.png", {"red": "berry"}, Status.DRAFT, point_count=0, red=30, pink=30)
    annotation = draft.read_annotation()
    objects = annotation.objects.append(Objects.from_points(centers["pink"][:6] + 1, "berry"))
    draft.write_annotation(
        replace(annotation, objects=objects, rejected=Objects.from_points(centers["red"][3:9], "berry"))
    )
    result = create_disc_pipeline(tmp_path).count(write_discs(tmp_path / "b.png", red=9, pink=5)[0])
    np.testing.assert_allclose(result.proposal.scores, result.original.scores)


def test_result_does_not_depend_on_whether_its_own_draft_is_saved(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", BERRIES, **SCENE)
    record, centers = write_discs(tmp_path / "b.png", **SCENE)
    annotation = Annotation((640, 480), rejected=Objects.from_points(centers["red"][:2], "berry"), status=Status.DRAFT)
    updated = pickle.loads(pickle.dumps(create_disc_pipeline(tmp_path).count(record))).update(annotation)
    record.write_annotation(annotation)
    np.testing.assert_array_equal(create_disc_pipeline(tmp_path).count(record).proposal.scores, updated.proposal.scores)


def test_copied_directory_gives_the_same_numbers(create_disc_pipeline, write_discs, tmp_path):
    for name in "abc":
        write_discs(tmp_path / "first" / f"{name}.png", BERRIES, **SCENE)
    write_discs(tmp_path / "first" / "d.png", **SCENE)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    estimates = []
    for directory in tmp_path / "first", tmp_path / "second":
        shutil.rmtree(get_cache_directory(), ignore_errors=True)
        record = write_discs(directory / "d.png", **SCENE)[0]
        estimates.append(create_disc_pipeline(directory).count(record).estimate_count("berry"))
    assert estimates[0] == estimates[1]


def test_interval_follows_the_errors_on_finished_images(create_disc_pipeline, write_discs, tmp_path):
    widths = {}
    for name, point_counts in {"one": [None], "steady": [None] * 6, "erratic": [None, 2] * 3}.items():
        for index, point_count in enumerate(point_counts):
            write_discs(tmp_path / name / f"{index}.png", {"red": "berry"}, point_count=point_count, red=40)
        record = write_discs(tmp_path / name / "new.png", red=40)[0]
        estimate = create_disc_pipeline(tmp_path / name).count(record).estimate_count("berry")
        widths[name] = estimate.high - estimate.low
    assert widths["steady"] < widths["one"] < widths["erratic"]


def test_hard_boxes_do_not_replace_good_exemplars(create_disc_pipeline, write_discs, tmp_path):
    finished = [write_discs(tmp_path / f"{name}.png", BERRIES, red=12, pink=3)[0] for name in "bc"]
    digests = list_digests(create_disc_pipeline(tmp_path))
    write_discs(tmp_path / "a.png", {"pink": "berry"}, Status.DRAFT, pink=3, red=12)
    assert list_digests(create_disc_pipeline(tmp_path)) == digests
    write_discs(tmp_path / "a.png", BERRIES, pink=3, red=12)
    sources = [choice.source for choice in create_disc_pipeline(tmp_path).exemplars]
    assert len(sources) == 6
    assert set(sources) == set(finished)


def test_exemplars_are_pinned_and_removed(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", BERRIES, **SCENE)
    first, second, third = (choice.exemplar for choice in create_disc_pipeline(tmp_path).exemplars)
    remove_exemplar(tmp_path, first)
    pin_exemplars(tmp_path, [third])
    pipeline = create_disc_pipeline(tmp_path)
    assert [(c.exemplar.digest, c.is_pinned) for c in pipeline.exemplars] == [
        (third.digest, True),
        (second.digest, False),
    ]
    assert list_digests(create_disc_pipeline(tmp_path, use_learning=False)) == [third.digest]
    unpin_exemplar(tmp_path, third)
    assert list_digests(create_disc_pipeline(tmp_path)) == [second.digest, third.digest]


def test_negative_box_stays_in_its_image(create_disc_pipeline, disc_counter, write_discs, tmp_path):
    draft, centers = write_discs(tmp_path / "a.png", {"red": "berry"}, Status.DRAFT, point_count=0, red=20, pink=1)
    box = make_square_boxes(centers["pink"], 20)[0]
    draft.write_annotation(add_box(draft.read_annotation(), box, "berry", is_negative=True))
    pipeline = create_disc_pipeline(tmp_path)
    assert [pipeline.count(record).count for record in (draft, write_discs(tmp_path / "b.png", red=9)[0])] == [20, 9]
    assert not any(exemplar.is_negative for call in disc_counter.calls for exemplar in call.carried)


def test_other_tools_images_keep_their_own_labels(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", {"blue": "plum"}, blue=8)
    record = write_discs(tmp_path / "b.png", {"red": "Berry "}, Status.EXTERNAL, point_count=0, red=5, blue=4)[0]
    assert create_disc_pipeline(tmp_path).count(record).counted_annotation.counts == {"Berry": 5}


def test_warnings_fire(create_disc_pipeline, write_discs, tmp_path):
    for name in "abc":
        write_discs(tmp_path / f"{name}.png", {"red": "berry"}, red=12)
    scenes = {"usual": {"red": 9}, "empty": {"blue": 9}, "unlike": {"orange": 9}}
    records = [write_discs(tmp_path / f"{name}.png", **scene)[0] for name, scene in scenes.items()]
    usual, empty, unlike = (" ".join(result.warnings) for result in create_disc_pipeline(tmp_path).count_all(records))
    assert (usual, "almost nothing" in empty, "unlike the finished" in unlike) == ("", True, True)


def test_project_settings_reach_the_counter(create_disc_pipeline, disc_counter, write_discs, tmp_path):
    record = write_discs(tmp_path / "row" / "a.png", BERRIES, Status.DRAFT, point_count=0, red=5, orange=5)[0]
    update_project(tmp_path, lambda project: replace(project, match=Match.APPEARANCE, background_words=("net",)))
    assert create_disc_pipeline(record.image_path).count(record).count == 5
    assert disc_counter.calls[-1].options["background_words"] == ("net",)
    assert create_disc_pipeline(record.image_path, match="kind").count(record).count == 10


def test_cache_serves_a_pipeline_without_a_counter(create_disc_pipeline, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", BERRIES, **SCENE)
    record = write_discs(tmp_path / "b.png", **SCENE)[0]
    cached = Pipeline(read_count_settings(tmp_path), None)
    assert isinstance(next(cached.count_all([record])), NotCachedError)
    expected = create_disc_pipeline(tmp_path).count(record)
    np.testing.assert_array_equal(cached.count(record).proposal.scores, expected.proposal.scores)
    for path in (get_cache_directory() / "proposals").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert create_disc_pipeline(tmp_path).count(record).count == expected.count


def test_cache_evicts_the_oldest_entries(make_proposal):
    cache, proposal = ProposalCache(max_bytes=50_000), make_proposal([0.5] * 10)
    for index in range(30):
        cache.write_proposal(str(index), proposal)
    assert sum(path.stat().st_size for path in (get_cache_directory() / "proposals").iterdir()) <= 50_000
    assert (cache.read_proposal("0"), cache.read_proposal("29").labels) == (None, proposal.labels)


def test_network_passes_do_not_grow_with_the_directory(create_disc_pipeline, disc_counter, write_discs, tmp_path):
    for index in range(40):
        write_discs(tmp_path / f"{index}.png", {"red": "berry"}, red=4)
    assert create_disc_pipeline(tmp_path).count(write_discs(tmp_path / "new.png", red=6)[0]).count == 6
    assert len(disc_counter.calls) == MAX_SOURCE_COUNT + MAX_RECENT_COUNT + 1


def test_evaluation_never_learns_from_the_scored_image(disc_counter, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", {"red": "berry"}, **SCENE)
    write_discs(tmp_path / "b.png", {"red": "Berry", "pink": "Berry"}, **SCENE)
    assert evaluate_directory(tmp_path, disc_counter).metrics.mae == (4 + 2) / 2
    learned = evaluate_directory(tmp_path, disc_counter, learn_from=1).metrics
    assert (learned.image_count, learned.mae, learned.f1) == (1, 6, pytest.approx(2 * 8 / 22))
    assert evaluate_directory(tmp_path, disc_counter, answer_count=20).metrics.f1 == 1
    by_appearance = evaluate_directory(tmp_path, disc_counter, exemplars=tmp_path / "a.json", match="appearance")
    assert by_appearance.metrics.mae == (0 + 6) / 2


def test_evaluation_ignores_the_models_exemplars(create_disc_pipeline, disc_counter, write_discs, tmp_path):
    write_discs(tmp_path / "a.png", {"red": "berry"}, red=8)
    disc_counter.exemplars = [replace(c.exemplar, label="object") for c in create_disc_pipeline(tmp_path).exemplars]
    assert evaluate_directory(tmp_path, disc_counter).metrics.f1 == 1
    assert not disc_counter.calls[-1].carried


def test_boxes_are_fitted_without_an_exemplar(create_disc_pipeline, write_discs, tmp_path):
    record, centers = write_discs(tmp_path / "a.png", red=6)
    annotation = Annotation((640, 480), Objects.from_points(centers["red"], "berry"))
    fitted = fit_boxes(create_disc_pipeline(tmp_path), record, annotation)
    assert fitted.extent_sizes.tolist() == [[24, 16]] * 6
    assert set(fitted.objects.extent_origins) == {ExtentOrigin.PREDICTED}


def test_prefetch_is_bounded_in_bytes():
    lock, pending_sizes, peaks = threading.Lock(), [], []

    def load_item(size):
        with lock:
            pending_sizes.append(size)
            peaks.append(sum(pending_sizes))
        return size

    sizes = [30] * 10 + [500] + [30] * 10
    for size in map_ahead(load_item, sizes, 12, lambda size: size, max_bytes=100):
        with lock:
            pending_sizes.remove(size)
    assert len(peaks) == len(sizes)
    assert [peak for peak in peaks if peak > 100] == [500]
