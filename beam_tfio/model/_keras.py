"""Keras files and early Keras exports, behind the same interface as a SavedModel."""

import importlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from beam_tfio._errors import ModelError
from beam_tfio._extras import import_extra
from beam_tfio.model._locate import CHECKPOINT, KERAS_TOPOLOGY
from beam_tfio.model._meta_graph import DEFAULT_SIGNATURE
from beam_tfio.model._saved_model import components_of
from beam_tfio.model._signature import DENSE, RAGGED, SPARSE, GraphInfo, Signature, TensorSpec
from beam_tfio.model._tensorflow import Tensors, configure_eager_runtime, summary_of, tensorflow

_CODE_CLASSES = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer")
_OWN_PACKAGES = ("keras", "tf_keras", "builtins")
_NOT_MODEL_PARTS = (
    "keras.utils",
    "keras.src.utils",
    "keras.config",
    "tf_keras.utils",
    "tf_keras.src.utils",
)


class KerasRunner:
    def __init__(
        self, path: str, custom_objects: Mapping[str, Any], allow_code: bool, threads: int | None
    ) -> None:
        configure_eager_runtime(threads)
        tf = tensorflow()
        config, version = _read_config(path)
        self.code = next(_stored_code(config, custom_objects), None)
        if self.code and not allow_code:
            raise refusal_of_code(self.code)
        self._model = model = _load(path, version, dict(custom_objects), allow_code)
        structure = _input_structure(model)
        specs = tf.nest.map_structure(_type_spec, structure)
        names = _names(structure, getattr(model, "input_names", None), "input")
        self._function = tf.function(
            lambda *flat: model(tf.nest.pack_sequence_as(specs, list(flat)), training=False),
            input_signature=tf.nest.flatten(specs),
            autograph=True,
        ).get_concrete_function()
        results = self._function.structured_outputs
        self._output_names = _names(results, getattr(model, "output_names", None), "output")
        result_specs = map(tf.type_spec_from_value, tf.nest.flatten(results))
        signature = Signature(
            DEFAULT_SIGNATURE,
            "",
            tuple(map(_tensor_spec, names, tf.nest.flatten(specs))),
            tuple(map(_tensor_spec, self._output_names, result_specs)),
        )
        self.info = GraphInfo(
            (), {signature.name: signature}, f"Keras {version}", model.count_params()
        )

    def run(self, signature: Signature, feeds: Tensors, outputs: Sequence[TensorSpec]) -> Tensors:
        tf = tensorflow()
        arguments = [_as_tensor(spec, feeds[spec.name]) for spec in signature.inputs]
        results = dict(
            zip(self._output_names, tf.nest.flatten(self._function(*arguments)), strict=True)
        )
        return {spec.name: components_of(results[spec.name]) for spec in outputs}


def refusal_of_code(code: str) -> ModelError:
    return ModelError(
        f"The Keras model holds {code}, which would run as Python code when it is loaded. If you "
        "trust the file, pass allow_code=True (--allow-code)."
    )


def _read_config(path: str) -> tuple[Any, str]:
    """The model's topology, and the version of Keras that wrote it."""
    if os.path.isdir(path):
        with open(os.path.join(path, KERAS_TOPOLOGY), "rb") as file:
            config = _parse_json(file.read())
        return config, str(config.get("keras_version", "2"))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            metadata = _parse_json(archive.read("metadata.json"))
            return _parse_json(archive.read("config.json")), metadata["keras_version"]
    with import_extra("h5py", extra="keras", purpose="Reading an .h5 model").File(
        path, "r"
    ) as file:
        if "model_config" not in file.attrs:
            raise ModelError(
                "The .h5 file holds weights but no model. Save it with model.save, not save_weights."
            )
        version = file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else str(version)
        return _parse_json(file.attrs["model_config"]), version


def _parse_json(text: bytes | str) -> Any:
    return json.loads(text)  # Keras writes NaN and Infinity, which orjson refuses.


def _stored_code(config: Any, custom_objects: Mapping[str, Any]) -> Iterator[str]:
    """What in a topology would run code of the file's choosing. Keras 2 checks none of it in .h5."""
    if isinstance(config, dict):
        class_name, module = config.get("class_name"), config.get("module")
        if class_name in _CODE_CLASSES:
            yield f"a {str(class_name).strip('_')} layer"
        elif isinstance(module, str) and not {class_name, str(config.get("config"))} & set(
            custom_objects
        ):
            is_foreign = module.partition(".")[0] not in _OWN_PACKAGES
            if (is_foreign and not config.get("registered_name")) or module.startswith(
                _NOT_MODEL_PARTS
            ):
                yield f"a reference to the module {module!r}"
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        yield from _stored_code(item, custom_objects)


def _load(path: str, version: str, custom_objects: dict[str, Any], allow_code: bool) -> Any:
    if version.startswith(("1", "2")):
        keras = import_extra("tf_keras", extra="keras", purpose="Loading a Keras 2 model")
    else:
        keras = importlib.import_module("keras")
        if keras.backend.backend() != "tensorflow":
            raise ModelError("Keras is set to another backend. Set KERAS_BACKEND=tensorflow.")
    try:
        if not os.path.isdir(path):
            return keras.models.load_model(
                path, custom_objects, compile=False, safe_mode=not allow_code
            )
        with open(os.path.join(path, KERAS_TOPOLOGY)) as file:
            model = keras.models.model_from_json(file.read(), custom_objects)
    except (TypeError, ValueError) as error:
        if not any(
            sign in str(error) for sign in ("Unknown ", "Could not locate", "Cannot deserialize")
        ):
            raise
        cause = error
        while isinstance(cause.__context__, (TypeError, ValueError)):
            cause = cause.__context__
        raise ModelError(
            f"The Keras model needs an object of yours ({summary_of(cause).partition('. ')[0]}). Pass it "
            "in custom_objects, or name a module that registers it in imports (--imports)."
        ) from None
    # The checkpoint may also hold an optimizer; but every weight must be found in it.
    model.load_weights(
        os.path.join(path, CHECKPOINT)
    ).expect_partial().assert_existing_objects_matched()
    return model


def _input_structure(model: Any) -> Any:
    for attribute in ("_inputs_struct", "_nested_inputs", "inputs"):
        structure = getattr(model, attribute, None)
        if structure is not None:
            return (
                structure[0] if isinstance(structure, list) and len(structure) == 1 else structure
            )
    tf = tensorflow()
    # A subclassed model has no inputs, only the shape that it was first called with.
    shape = (model.get_build_config() or {}).get("input_shape")
    if isinstance(shape, (list, tuple)) and all(
        size is None or isinstance(size, int) for size in shape
    ):
        return tf.TensorSpec([None, *shape[1:]], model.dtype or tf.float32, name="input")
    raise ModelError(
        "The Keras model does not record its inputs. Export it as a SavedModel: model.export(path)."
    )


def _type_spec(tensor: Any) -> Any:
    tf = tensorflow()
    if isinstance(tensor, tf.TensorSpec):
        return tensor
    if hasattr(tensor, "type_spec"):
        return tensor.type_spec
    if getattr(tensor, "ragged", False):
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, tensor.ragged_rank)
    return (tf.SparseTensorSpec if tensor.sparse else tf.TensorSpec)(tensor.shape, tensor.dtype)


def _names(structure: Any, layer_names: Sequence[str] | None, role: str) -> list[str]:
    """Dict keys where there are any, and otherwise the names of the layers."""
    paths = list(_paths(structure, ()))
    if all(isinstance(step, int) for path in paths for step in path):
        own = [getattr(tensor, "name", None) for tensor in tensorflow().nest.flatten(structure)]
        for names in (layer_names, own if role == "input" else None):
            if names and all(names) and len(set(names)) == len(paths):
                return [str(name) for name in names]
        return [f"{role}_{index}" for index in range(len(paths))]
    return ["/".join(map(str, path)) for path in paths]


def _paths(structure: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(structure, Mapping):
        for key in sorted(structure):
            yield from _paths(structure[key], (*path, key))
    elif isinstance(structure, (list, tuple)):
        for index, item in enumerate(structure):
            yield from _paths(item, (*path, index))
    else:
        yield path


def _tensor_spec(name: str, spec: Any) -> TensorSpec:
    tf = tensorflow()
    shape = None if spec.shape.rank is None else tuple(spec.shape.as_list())
    if isinstance(spec, tf.RaggedTensorSpec):
        return TensorSpec(
            name,
            spec.dtype.name,
            shape,
            layout=RAGGED,
            ragged_rank=spec.ragged_rank,
            splits_dtype=spec.row_splits_dtype.name,
        )
    layout = SPARSE if isinstance(spec, tf.SparseTensorSpec) else DENSE
    return TensorSpec(name, spec.dtype.name, shape, layout=layout)


def _as_tensor(spec: TensorSpec, components: Sequence[Any]) -> Any:
    tf = tensorflow()
    parts = [tf.constant(part, tf.string if part.dtype == object else None) for part in components]
    if spec.layout == RAGGED:
        return tf.RaggedTensor.from_nested_row_splits(parts[0], parts[1:], validate=False)
    return tf.SparseTensor(*parts) if spec.layout == SPARSE else parts[0]
