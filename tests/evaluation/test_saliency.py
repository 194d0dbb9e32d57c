import numpy as np

from edgeopt.data.load import open_data
from edgeopt.evaluation.saliency import GRID, saliency_maps
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder


def looking_at(row, column):
    b = Builder()
    cell = b.slice(b.input((1, 4 * GRID, 4 * GRID, 1)), (0, 4 * row, 4 * column, 0), (1, 4, 4, 1))
    return b.graph(b.mean(cell, (1, 2)))


def maps(before, after, image):
    data = open_data(image[None], [(1, *image.shape)])
    return saliency_maps(before, data, write_tflite(after), data, count=3, seed=0)


def test_each_map_peaks_where_its_model_looks():
    image = np.zeros((4 * GRID, 4 * GRID, 1), np.uint8)
    image[:14] = 255
    (found,) = maps(looking_at(1, 5), looking_at(5, 2), image)
    assert np.argwhere(found.before == 1).tolist() == [[1, 5]]
    assert np.argwhere(found.after == 1).tolist() == [[5, 2]]
    assert found.correlation < 0.2


def test_a_blank_image_gives_blank_maps():
    (found,) = maps(looking_at(1, 1), looking_at(1, 1), np.zeros((28, 28, 1), np.uint8))
    assert not found.before.any() and found.correlation is None
