"""Exercises libraries in the order given, and prints their versions: `python probe.py NAME...`. It may crash."""

import io
import sys
from importlib import import_module


def protobuf() -> str:
    message = import_module("google.protobuf.struct_pb2").Value(number_value=1)
    assert type(message).FromString(message.SerializeToString()) == message
    kind = import_module("google.protobuf.internal.api_implementation").Type()
    return f"{import_module('google.protobuf').__version__} ({kind})"


def tensorflow() -> str:
    tf = import_module("tensorflow")
    pixels = tf.zeros((16, 16, 3), tf.uint8)
    for content in (tf.io.encode_jpeg(pixels), tf.io.encode_png(pixels)):
        assert tf.io.decode_image(content).shape == pixels.shape
    tf.io.parse_single_example(tf.train.Example().SerializeToString(), {"a": tf.io.VarLenFeature(tf.int64)})
    return str(tf.__version__)


def beam() -> str:
    import_module("apache_beam.runners.portability.fn_api_runner")
    return str(import_module("apache_beam").__version__)


def pillow() -> str:
    images, features = import_module("PIL.Image"), import_module("PIL.features")
    for kind in ("JPEG", "PNG"):
        images.new("RGB", (16, 16)).save(buffer := io.BytesIO(), kind)
        images.open(buffer).load()
    turbo = features.version("libjpeg_turbo")
    return f"{images.__version__} ({f'libjpeg-turbo {turbo}' if turbo else 'libjpeg ' + features.version('jpg')})"


def simplejpeg() -> str:
    codec = import_module("simplejpeg")
    codec.decode_jpeg(codec.encode_jpeg(import_module("numpy").zeros((16, 16, 3), "uint8")))
    return str(codec.__version__)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        sys.stdout.write(f"\n{globals()[name]()}")
