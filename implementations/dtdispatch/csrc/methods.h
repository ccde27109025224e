// The direct entry as a method of DTensor.
#pragma once

#include "direct.h"

namespace dtdispatch {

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
    if (Py_IS_TYPE(args[0], bridge.dtensor) && method.inherited() == method.original) {
      if (py::object result = call_directly(*method.signatures, {args, count}, keywords)) {
        return result.release().ptr();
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
  auto signatures =
      std::make_unique<std::vector<Signature>>(signatures_of(overloads, takes_numbers));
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
