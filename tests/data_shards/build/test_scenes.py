from paracap.data_shards.build.scenes import make_scene
from paracap.data_shards.extractors import ExtractorOptions, build_extractor


def test_regions_are_the_known_boxes_and_some_others():
    extractor = build_extractor(ExtractorOptions("scenes"))
    for scene in map(make_scene, range(200)):
        boxes = {tuple(box) for box in extractor.prepare(scene.draw()).boxes.tolist()}
        assert boxes > {thing.box for thing in scene.things}
        assert len(set(scene.captions())) == 5
