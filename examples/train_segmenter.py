"""Trains a small Keras segmenter on a built segmentation dataset: `python train_segmenter.py OUT [EPOCHS]`."""

import sys

import keras
import tensorflow as tf

import shardsmith

SIZE = (96, 96)
IGNORE = 255


def main(out: str, epochs: str = "20") -> None:
    keras.utils.set_random_seed(0)
    dataset = shardsmith.open(out)
    train = dataset.tf_dataset("train", 4, image_size=SIZE, shuffle=True).map(
        lambda batch: (tf.cast(batch["image"], tf.float32) / 127.5 - 1, tf.cast(batch["mask"], tf.int32))
    )
    model = keras.Sequential(
        [
            keras.Input((*SIZE, 3)),
            keras.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2D(32, 3, dilation_rate=2, padding="same", activation="relu"),
            keras.layers.Conv2D(dataset.num_classes, 1),
            keras.layers.UpSampling2D(interpolation="bilinear"),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORE)
    model.compile(keras.optimizers.Adam(0.005), loss)
    model.fit(train, epochs=int(epochs), verbose=2, shuffle=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
