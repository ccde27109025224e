// The stages as Python can call them: for the ladder's lower steps, and for calls that reach the
// Python side without passing our kernel.
#pragma once

#include <ATen/core/PythonFallbackKernel.h>

#include "enter.h"

namespace dtdispatch {

// Stands in for make_wrapper of _slow/wrap.py.
inline py::object make_wrapper_for_python(py::handle local, const py::object& spec) {
  const auto geometry = Geometry::read(read_fields(dict_of(spec.ptr()).ptr())[kMeta]);
  if (!geometry) {
    return python("make_wrapper")(local, spec);
  }
  return to_python(make_dtensor(to_tensor(local), *geometry, spec));
}

inline Operator* operator_of(const py::object& overload) {
  static auto& known = *new Memo<1, Operator*>;
  if (Operator* const* op = known.find({overload.ptr()})) {
    return *op;
  }
  Operator* op = adopt(overload);
  known.insert({overload.ptr()}, op);
  return op;
}

// Stands in for find_plan of _slow/enter.py. None leaves the call to that.
inline py::object find_plan_for_python(const py::object& overload, const py::tuple& args,
                                       const py::dict& kwargs) {
  Operator* op = operator_of(overload);
  const c10::FunctionSchema& schema = op->handle().schema();
  Stack stack;
  try {
    stack = to_stack(schema, args, kwargs);
  } catch (const py::cast_error&) {
    return py::none();  // such as a complex number in a tensor's place
  }
  Call call(*op, stack);
  if (unwrap(call) != nullptr) {
    return py::none();
  }
  const auto [plan, cached] = lookup(call);
  if (plan->stateful) {
    return py::none();
  }
  const auto local = [&](size_t at, py::handle given) {
    const IValue& value = call.values[at];
    const bool changed =
        value.isTensor() ? is_subclass(stack[at].toTensor()) : holds_tensors(value);
    return changed ? torch::jit::toPyObject(value) : share(given.ptr());
  };
  py::list local_args(args.size());
  for (size_t at = 0; at < args.size(); ++at) {
    local_args[at] = local(at, args[at]);
  }
  py::dict local_kwargs;
  for (const auto& [name, value] : kwargs) {
    local_kwargs[name] =
        local(schema.argumentIndexWithName(name.cast<std::string>()).value(), value);
  }
  return py::make_tuple(plan->source, cached, local_args, local_kwargs);
}

// Autograd and `.data` copy a subclass by calling aten.detach straight in Python. None if refused.
inline py::object detach_for_python(const py::object& overload, py::handle dtensor) {
  const Step native = step.load();
  Stack stack{to_tensor(dtensor)};
  if (native == kOff ||
      dispatch_on_stack(operator_of(overload)->handle(), stack, native) != nullptr) {
    return py::none();
  }
  return to_python(stack.front().toTensor());
}

}  // namespace dtdispatch
