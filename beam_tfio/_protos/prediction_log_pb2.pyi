from beam_tfio._protos import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PredictionLog(_message.Message):
    __slots__ = ("classify_log", "regress_log", "predict_log")
    CLASSIFY_LOG_FIELD_NUMBER: _ClassVar[int]
    REGRESS_LOG_FIELD_NUMBER: _ClassVar[int]
    PREDICT_LOG_FIELD_NUMBER: _ClassVar[int]
    classify_log: ClassifyLog
    regress_log: RegressLog
    predict_log: PredictLog
    def __init__(self, classify_log: _Optional[_Union[ClassifyLog, _Mapping]] = ..., regress_log: _Optional[_Union[RegressLog, _Mapping]] = ..., predict_log: _Optional[_Union[PredictLog, _Mapping]] = ...) -> None: ...

class ModelSpec(_message.Message):
    __slots__ = ("signature_name",)
    SIGNATURE_NAME_FIELD_NUMBER: _ClassVar[int]
    signature_name: str
    def __init__(self, signature_name: _Optional[str] = ...) -> None: ...

class ExamplesRequest(_message.Message):
    __slots__ = ("model_spec", "input")
    class ExampleList(_message.Message):
        __slots__ = ("examples",)
        EXAMPLES_FIELD_NUMBER: _ClassVar[int]
        examples: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, examples: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Input(_message.Message):
        __slots__ = ("example_list",)
        EXAMPLE_LIST_FIELD_NUMBER: _ClassVar[int]
        example_list: ExamplesRequest.ExampleList
        def __init__(self, example_list: _Optional[_Union[ExamplesRequest.ExampleList, _Mapping]] = ...) -> None: ...
    MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    model_spec: ModelSpec
    input: ExamplesRequest.Input
    def __init__(self, model_spec: _Optional[_Union[ModelSpec, _Mapping]] = ..., input: _Optional[_Union[ExamplesRequest.Input, _Mapping]] = ...) -> None: ...

class ClassifyLog(_message.Message):
    __slots__ = ("request", "response")
    class Class(_message.Message):
        __slots__ = ("label", "score")
        LABEL_FIELD_NUMBER: _ClassVar[int]
        SCORE_FIELD_NUMBER: _ClassVar[int]
        label: str
        score: float
        def __init__(self, label: _Optional[str] = ..., score: _Optional[float] = ...) -> None: ...
    class Classifications(_message.Message):
        __slots__ = ("classes",)
        CLASSES_FIELD_NUMBER: _ClassVar[int]
        classes: _containers.RepeatedCompositeFieldContainer[ClassifyLog.Class]
        def __init__(self, classes: _Optional[_Iterable[_Union[ClassifyLog.Class, _Mapping]]] = ...) -> None: ...
    class Result(_message.Message):
        __slots__ = ("classifications",)
        CLASSIFICATIONS_FIELD_NUMBER: _ClassVar[int]
        classifications: _containers.RepeatedCompositeFieldContainer[ClassifyLog.Classifications]
        def __init__(self, classifications: _Optional[_Iterable[_Union[ClassifyLog.Classifications, _Mapping]]] = ...) -> None: ...
    class Response(_message.Message):
        __slots__ = ("result",)
        RESULT_FIELD_NUMBER: _ClassVar[int]
        result: ClassifyLog.Result
        def __init__(self, result: _Optional[_Union[ClassifyLog.Result, _Mapping]] = ...) -> None: ...
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    request: ExamplesRequest
    response: ClassifyLog.Response
    def __init__(self, request: _Optional[_Union[ExamplesRequest, _Mapping]] = ..., response: _Optional[_Union[ClassifyLog.Response, _Mapping]] = ...) -> None: ...

class RegressLog(_message.Message):
    __slots__ = ("request", "response")
    class Regression(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: float
        def __init__(self, value: _Optional[float] = ...) -> None: ...
    class Result(_message.Message):
        __slots__ = ("regressions",)
        REGRESSIONS_FIELD_NUMBER: _ClassVar[int]
        regressions: _containers.RepeatedCompositeFieldContainer[RegressLog.Regression]
        def __init__(self, regressions: _Optional[_Iterable[_Union[RegressLog.Regression, _Mapping]]] = ...) -> None: ...
    class Response(_message.Message):
        __slots__ = ("result",)
        RESULT_FIELD_NUMBER: _ClassVar[int]
        result: RegressLog.Result
        def __init__(self, result: _Optional[_Union[RegressLog.Result, _Mapping]] = ...) -> None: ...
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    request: ExamplesRequest
    response: RegressLog.Response
    def __init__(self, request: _Optional[_Union[ExamplesRequest, _Mapping]] = ..., response: _Optional[_Union[RegressLog.Response, _Mapping]] = ...) -> None: ...

class PredictLog(_message.Message):
    __slots__ = ("request", "response")
    class Request(_message.Message):
        __slots__ = ("model_spec", "inputs")
        class InputsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: _tensor_pb2.Tensor
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
        MODEL_SPEC_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        model_spec: ModelSpec
        inputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
        def __init__(self, model_spec: _Optional[_Union[ModelSpec, _Mapping]] = ..., inputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ...) -> None: ...
    class Response(_message.Message):
        __slots__ = ("outputs",)
        class OutputsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: _tensor_pb2.Tensor
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        outputs: _containers.MessageMap[str, _tensor_pb2.Tensor]
        def __init__(self, outputs: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ...) -> None: ...
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    request: PredictLog.Request
    response: PredictLog.Response
    def __init__(self, request: _Optional[_Union[PredictLog.Request, _Mapping]] = ..., response: _Optional[_Union[PredictLog.Response, _Mapping]] = ...) -> None: ...
