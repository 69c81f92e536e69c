"""Loading Keras files and early Keras exports, without running code that they hold unasked."""

import importlib
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from beam_tfio._errors import ModelError
from beam_tfio._extras import import_extra
from beam_tfio.model.loading._locate import CHECKPOINT, KERAS_TOPOLOGY
from beam_tfio.model.loading._tensorflow import summary_of

if TYPE_CHECKING:
    from keras import Model

_CODE_CLASSES = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer")
_OWN_PACKAGES = ("keras", "tf_keras")
# Keras's utilities can download files and switch its own checks off.
_NOT_MODEL_PARTS = ("utils", "config", "saving")
_UNKNOWN_OBJECT = ("Unknown ", "Could not locate", "Cannot deserialize", "of type <class 'str'>")
_SUPPLY_IT = "Pass it in custom_objects, or name a module that registers it in imports (--imports)."


def load_keras_model(
    path: str, custom_objects: dict[str, Any], allow_code: bool
) -> tuple["Model", str, str | None]:
    """The model, the version of Keras that wrote it, and a description of any code that it holds."""
    config, version = _read_config(path)
    keras = _keras_for(version)

    def is_supplied(name: object) -> bool:
        find = keras.utils.get_registered_object
        return isinstance(name, str) and find(name, custom_objects) is not None

    code = next(_stored_code(config, is_supplied), None)
    if code and not allow_code:
        raise refusal_of_code(code)
    try:
        if not os.path.isdir(path):
            model = keras.models.load_model(
                path, custom_objects, compile=False, safe_mode=not allow_code
            )
            return model, version, code
        model = keras.models.model_from_json(json.dumps(config), custom_objects)
    except (TypeError, ValueError) as error:
        if not any(sign in str(error) for sign in _UNKNOWN_OBJECT):
            raise
        cause = error
        while isinstance(cause.__context__, (TypeError, ValueError)):
            cause = cause.__context__
        detail = summary_of(cause).partition(". Please")[0]
        raise ModelError(
            f"The Keras model needs an object of yours ({detail}). {_SUPPLY_IT}"
        ) from None
    # The checkpoint may also hold an optimizer; but every weight must be found in it.
    status = model.load_weights(os.path.join(path, CHECKPOINT))
    status.expect_partial().assert_existing_objects_matched()
    return model, version, code


def refusal_of_code(code: str) -> ModelError:
    return ModelError(
        f"The Keras model {code} If you trust the file to run Python code, pass allow_code=True "
        "(--allow-code)."
    )


def _read_config(path: str) -> tuple[Any, str]:
    """The model's topology, and the version of Keras that wrote it."""
    # Keras writes NaN and Infinity, which orjson refuses.
    if os.path.isdir(path):
        with open(os.path.join(path, KERAS_TOPOLOGY), "rb") as file:
            config = json.load(file)
        return config, str(config.get("keras_version", "2"))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json"))
            return json.loads(archive.read("config.json")), metadata["keras_version"]
    h5py = import_extra("h5py", extra="keras", purpose="Reading an .h5 model")
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ModelError(
                "The .h5 file holds weights but no model. Save it with model.save, not save_weights."
            )
        version = file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else str(version)
        return json.loads(file.attrs["model_config"]), version


def _keras_for(version: str) -> ModuleType:
    if version.startswith(("1", "2")):
        return import_extra("tf_keras", extra="keras", purpose="Loading a Keras 2 model")
    keras = importlib.import_module("keras")
    if keras.backend.backend() != "tensorflow":
        raise ModelError("Keras is set to another backend. Set KERAS_BACKEND=tensorflow.")
    return keras


def _stored_code(config: object, is_supplied: Callable[[object], bool]) -> Iterator[str]:
    """Describes each part of a Keras config that would run code of the file's choosing.

    Keras 2 does few such checks itself.
    """
    if isinstance(config, dict):
        class_name = config.get("class_name")
        module = config.get("module")
        name = config.get("config") if class_name == "function" else config.get("registered_name")
        if class_name in _CODE_CLASSES:
            yield f"holds a {str(class_name).strip('_')} layer."
        elif isinstance(module, str) and not is_supplied(name):
            package, *inner = module.split(".")
            if package not in _OWN_PACKAGES or set(inner) & set(_NOT_MODEL_PARTS):
                yield f"would import {name or class_name} from the module {module!r}. {_SUPPLY_IT}"
        # The loss, the metrics and the optimizer are never built.
        config = [value for key, value in config.items() if key != "compile_config"]
    for item in config if isinstance(config, list) else ():
        yield from _stored_code(item, is_supplied)
