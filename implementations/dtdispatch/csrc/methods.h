// A direct entry for operators and common methods, such as `a + b` and `x.view(...)`.
//
// It spares torch's argument parser, and where autograd and autocast have nothing to do, the trip
// through the dispatcher too. Any call that it does not understand goes to torch's own method.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "enter.h"
#include "signature.h"

namespace dtdispatch {

// Function and dispatch modes must see the call as torch makes it.
inline bool a_mode_is_on() {
  return at::impl::PythonTorchFunctionTLS::stack_len() != 0 ||
         c10::impl::TorchDispatchModeTLS::stack_len() != 0;
}

// Whether the thread has switched on nothing like functorch or tracing, and not off subclasses.
inline bool is_eager(c10::impl::LocalDispatchKeySet thread) {
  return (thread.included_ | c10::default_included_set) == c10::default_included_set &&
         !thread.excluded_.has(c10::DispatchKey::Python);
}

inline bool has_forward_grad(const Tensor& tensor) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta != nullptr && tensor._fw_grad(/*level=*/0).defined();
}

// The keys that the dispatcher would visit, if autograd's and ours are the only ones among them and
// autograd has nothing to record. Otherwise empty.
inline c10::DispatchKeySet idle_keys(const Stack& stack, c10::impl::LocalDispatchKeySet thread) {
  constexpr c10::DispatchKeySet kIdle =
      c10::DispatchKeySet({c10::DispatchKey::Dense, c10::DispatchKey::BackendSelect,
                           c10::DispatchKey::Python, c10::DispatchKey::ADInplaceOrView,
                           c10::DispatchKey::AutogradFunctionality,
                           c10::DispatchKey::PythonTLSSnapshot}) |
      c10::DispatchKeySet(c10::DispatchKeySet::RAW, c10::full_backend_mask);
  c10::DispatchKeySet keys = thread.included_;
  for (const IValue& value : stack) {
    if (value.isTensor()) {
      const Tensor& tensor = value.toTensor();
      if ((tensor.requires_grad() && c10::GradMode::is_enabled()) || has_forward_grad(tensor)) {
        return {};
      }
      keys = keys | tensor.key_set();
    }
  }
  keys = keys - thread.excluded_;
  return (keys | kIdle) == kIdle && !profiler_is_on() ? keys : c10::DispatchKeySet();
}

// Does what the dispatcher would, and leaves the results on `stack`.
inline void run_directly(const Signature& signature, Stack& stack,
                         c10::impl::LocalDispatchKeySet thread) {
  const c10::OperatorHandle& op = signature.op->handle();
  const c10::DispatchKeySet keys =
      signature.effect == Effect::kComposite ? c10::DispatchKeySet() : idle_keys(stack, thread);
  if (!keys.empty()) {
    const at::impl::MaybeSetTLSOnEntryGuard snapshot;  // for a local tensor that is a subclass
    const bool tracked = keys.has(c10::DispatchKey::ADInplaceOrView);
    if (signature.effect == Effect::kView && tracked) {
      constexpr c10::DispatchKeySet kFromViewTracking =
          c10::after_ADInplaceOrView_keyset |
          c10::DispatchKeySet(c10::DispatchKey::ADInplaceOrView);
      op.redispatchBoxed(keys & kFromViewTracking, &stack);
      return;
    }
    Call call(*signature.op, stack);
    if (dispatch<true>(call) == nullptr) {
      if (signature.effect == Effect::kInPlace && tracked) {
        torch::autograd::increment_version(stack.front().toTensor());
      }
      stack.swap(call.values);
      return;
    }
  }
  op.callBoxed(stack);
}

inline py::object results_to_python(const Stack& stack) {
  if (stack.front().isTensor()) {
    return to_python(stack.front().toTensor());
  }
  const c10::ArrayRef<IValue> items = stack.front().toListRef();
  py::tuple tuple(items.size());
  for (size_t at = 0; at < items.size(); ++at) {
    PyTuple_SET_ITEM(tuple.ptr(), at, to_python(items[at].toTensor()).release().ptr());
  }
  return tuple;
}

// Lives in DTensor's class dict. Only a call such as `x.add(y)` or `x + y` gets here; whoever asks
// for the attribute itself, as torch.compile does, gets torch's.
struct Method {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject* name;      // owned, like the next two, and never freed
  PyObject* original;  // what torch.Tensor had under that name
  const std::vector<Signature>* signatures;

  // It differs from `original` if someone has patched torch.Tensor since.
  PyObject* inherited() const {
    return _PyType_Lookup(reinterpret_cast<PyTypeObject*>(THPVariableClass), name);
  }

  static PyObject* get(PyObject* self, PyObject* instance, PyObject* type) {
    PyObject* attribute = reinterpret_cast<Method*>(self)->inherited();
    const descrgetfunc bind = Py_TYPE(attribute)->tp_descr_get;
    return bind != nullptr ? bind(attribute, instance, type) : Py_NewRef(attribute);
  }

  static PyObject* call(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
    HANDLE_TH_ERRORS
    const auto& method = *reinterpret_cast<Method*>(self);
    const size_t count = PyVectorcall_NARGS(flags);
    TORCH_CHECK_TYPE(count > 0, "a method needs a tensor to work on");
    const c10::impl::LocalDispatchKeySet thread = c10::impl::tls_local_dispatch_key_set();
    if (Py_IS_TYPE(args[0], bridge.dtensor) && step.load(std::memory_order_relaxed) == kFast &&
        method.inherited() == method.original && is_eager(thread) && !a_mode_is_on()) {
      Stack stack;
      for (const Signature& signature : *method.signatures) {
        if (signature.parse({args, count}, keywords, stack)) {
          run_directly(signature, stack, thread);
          return results_to_python(stack).release().ptr();
        }
      }
    }
    const py::object bound = own(get(self, args[0], reinterpret_cast<PyObject*>(Py_TYPE(args[0]))));
    return PyObject_Vectorcall(bound.ptr(), args + 1, count - 1, keywords);
    END_HANDLE_TH_ERRORS
  }
};

inline PyTypeObject* method_type() {
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Method, vectorcall), READONLY, nullptr}, {}}};
  static std::array<PyType_Slot, 4> slots{{{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                           {Py_tp_descr_get, reinterpret_cast<void*>(Method::get)},
                                           {Py_tp_members, members.data()},
                                           {}}};
  static PyType_Spec spec{"dtdispatch.Method", sizeof(Method), 0,
                          Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                              Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          slots.data()};
  static PyObject* type = own(PyType_FromSpec(&spec)).release().ptr();
  return reinterpret_cast<PyTypeObject*>(type);
}

inline py::object make_method(py::str name, py::object original, const py::list& overloads,
                              bool takes_numbers) {
  auto signatures = std::make_unique<std::vector<Signature>>();
  for (const py::handle overload : overloads) {
    signatures->emplace_back(adopt(share(overload.ptr())), takes_numbers);
  }
  py::object object = own(method_type()->tp_alloc(method_type(), 0));
  auto& method = *reinterpret_cast<Method*>(object.ptr());
  method.vectorcall = Method::call;
  method.name = name.release().ptr();
  PyUnicode_InternInPlace(&method.name);
  method.original = original.release().ptr();
  method.signatures = signatures.release();
  return object;
}

}  // namespace dtdispatch
