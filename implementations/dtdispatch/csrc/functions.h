// The direct entry for functions such as torch.add.
//
// These take their arguments as a tuple and a dict, which leaves their vectorcall slot empty. We
// fill it. So the function objects stay the same, as torch.compile and __torch_function__ need.
#pragma once

#include "direct.h"

namespace dtdispatch {

inline auto& direct_functions =
    *new ska::flat_hash_map<PyObject*, std::unique_ptr<std::vector<Signature>>>;

inline bool starts_with_dtensor(c10::ArrayRef<PyObject*> args) {
  const auto items = args.empty() ? std::nullopt : items_of(args.front());
  const c10::ArrayRef<PyObject*> first = items.value_or(args);
  return !first.empty() && Py_IS_TYPE(first.front(), bridge.dtensor);
}

// What Python does for a function without a vectorcall.
inline PyObject* call_as_usual(PyObject* function, c10::ArrayRef<PyObject*> args,
                               PyObject* keywords) {
  const py::tuple tuple(args.size());
  for (size_t at = 0; at < args.size(); ++at) {
    PyTuple_SET_ITEM(tuple.ptr(), at, Py_NewRef(args[at]));
  }
  const py::object dict = keywords != nullptr ? py::dict() : py::object();
  for (Py_ssize_t at = 0; keywords != nullptr && at < PyTuple_GET_SIZE(keywords); ++at) {
    dict[PyTuple_GET_ITEM(keywords, at)] = py::handle(args.end()[at]);
  }
  return Py_TYPE(function)->tp_call(function, tuple.ptr(), dict.ptr());
}

inline PyObject* call_function(PyObject* function, PyObject* const* given, size_t flags,
                               PyObject* keywords) {
  HANDLE_TH_ERRORS
  const c10::ArrayRef<PyObject*> args(given, PyVectorcall_NARGS(flags));
  if (starts_with_dtensor(args)) {
    if (py::object result = call_directly(*direct_functions.at(function), args, keywords)) {
      return result.release().ptr();
    }
  }
  return call_as_usual(function, args, keywords);
  END_HANDLE_TH_ERRORS
}

// A function that is not a builtin of the expected kind is left alone.
inline void add_function(py::object function, const py::list& overloads, bool takes_numbers) {
  if (PyCFunction_Check(function.ptr()) &&
      reinterpret_cast<PyCFunctionObject*>(function.ptr())->vectorcall == nullptr) {
    auto signatures =
        std::make_unique<std::vector<Signature>>(signatures_of(overloads, takes_numbers));
    direct_functions.emplace(function.release().ptr(), std::move(signatures));
  }
}

inline void switch_functions(bool on) {
  for (const auto& [function, signatures] : direct_functions) {
    reinterpret_cast<PyCFunctionObject*>(function)->vectorcall = on ? call_function : nullptr;
  }
}

}  // namespace dtdispatch
