"""Trains the model that `edgeopt demo` rewrites: python scripts/train_demo.py

Use the oldest Keras that edgeopt takes, since an older one cannot open what a newer one saves.
The model has fused bottlenecks with hard-swish and squeeze-excite, and takes inputs of -1..1.
"""

import keras
from keras import layers

from edgeopt.demo import shapes

TRAINING_SEED, VALIDATION_SEED = 100, 101  # the demo draws its own pictures from other seeds
SAMPLES, BATCH, EPOCHS = 12_000, 32, 4


def normalized(x, name, activation="hard_swish"):
    x = layers.BatchNormalization(momentum=0.9, name=f"{name}_bn")(x)
    return layers.Activation(activation, name=f"{name}_{activation}")(x) if activation else x


def pointwise(x, width, name):
    return layers.Conv2D(width, 1, use_bias=False, name=name)(x)


def squeeze_excite(x, name):
    width = x.shape[-1]
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_squeeze")(x)
    gate = layers.Conv2D(width // 4, 1, activation="relu", name=f"{name}_reduce")(gate)
    gate = layers.Conv2D(width, 1, activation="hard_sigmoid", name=f"{name}_gate")(gate)
    return layers.Multiply(name=f"{name}_excite")([x, gate])


def block(x, inner, outer, stride, name, excite=False):
    y = layers.Conv2D(inner, 3, stride, "same", use_bias=False, name=f"{name}_expand")(x)
    y = normalized(y, f"{name}_expand")
    y = squeeze_excite(y, name) if excite else y
    y = normalized(pointwise(y, outer, f"{name}_project"), f"{name}_project", None)
    return layers.Add(name=f"{name}_add")([x, y]) if stride == 1 else y


def build():
    image = keras.Input((shapes.SIDE, shapes.SIDE, 3), name="image")
    x = layers.Conv2D(24, 3, 2, "same", use_bias=False, name="stem")(image)
    x = block(normalized(x, "stem"), 64, 48, 2, "block1")
    x = block(x, 96, 48, 1, "block2", excite=True)
    x = block(x, 96, 64, 2, "block3")
    x = normalized(pointwise(x, 128, "head"), "head")
    x = layers.Dropout(0.1, name="dropout")(layers.GlobalAveragePooling2D(name="pool")(x))
    scores = layers.Dense(len(shapes.CLASSES), "softmax", name="scores")(x)
    return keras.Model(image, scores, name="shapes")


def scaled(count, seed):
    images, labels = shapes.draw(count, seed)
    return images.astype("float32") / 127.5 - 1, labels


def main():
    keras.utils.set_random_seed(0)
    model = build()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, EPOCHS * SAMPLES // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["acc"])
    validation = scaled(1000, VALIDATION_SEED)
    model.fit(*scaled(SAMPLES, TRAINING_SEED), BATCH, EPOCHS, 2, validation_data=validation)
    model.save(shapes.MODEL, include_optimizer=False)


if __name__ == "__main__":
    main()
