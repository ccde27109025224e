// Parsing a method's Python arguments by an op's schema. It knows the commonest forms alone.
#pragma once

#include "operator.h"

namespace dtdispatch {

enum class Effect : uint8_t { kNone, kInPlace, kView, kComposite };

class Parameter {
 public:
  Parameter(const c10::Argument& argument, bool takes_numbers)
      : name_(own(PyUnicode_InternFromString(argument.name().c_str()))),
        default_(argument.default_value()),
        keyword_only_(argument.kwarg_only()) {
    c10::TypePtr type = argument.real_type();
    if (const auto optional = type->cast<c10::OptionalType>()) {
      type = optional->getElementType();
    }
    const auto is_int = [](const c10::TypePtr& of) {
      return of->kind() == c10::TypeKind::IntType || of->kind() == c10::TypeKind::SymIntType;
    };
    if (type->kind() == c10::TypeKind::TensorType) {
      kind_ = takes_numbers ? Kind::kTensorOrNumber : Kind::kTensor;
    } else if (type->kind() == c10::TypeKind::NumberType) {
      kind_ = Kind::kScalar;
    } else if (type->kind() == c10::TypeKind::BoolType) {
      kind_ = Kind::kBool;
    } else if (is_int(type)) {
      kind_ = Kind::kInt;
    } else if (const auto list = type->cast<c10::ListType>();
               list && is_int(list->getElementType())) {
      kind_ = argument.N() == 1 ? Kind::kIntOrInts : Kind::kInts;
    }
  }

  PyObject* name() const { return name_.ptr(); }
  bool is_keyword_only() const { return keyword_only_; }
  bool is_sizes() const { return kind_ == Kind::kInts; }

  // `value` is null if the caller left it out.
  bool push(PyObject* value, Stack& stack) const {
    if (value == nullptr) {
      if (default_) {
        stack.push_back(*default_);
      }
      return default_.has_value();
    }
    if (kind_ == Kind::kTensor || kind_ == Kind::kTensorOrNumber) {
      if (Py_IS_TYPE(value, bridge.dtensor) || THPVariable_CheckExact(value)) {
        stack.emplace_back(THPVariable_Unpack(value));
        return true;
      }
    } else if (kind_ == Kind::kInts || kind_ == Kind::kIntOrInts) {
      if (PyTuple_Check(value) || PyList_CheckExact(value)) {
        const auto size = static_cast<size_t>(PySequence_Fast_GET_SIZE(value));
        return push_ints({PySequence_Fast_ITEMS(value), size}, stack);
      }
      return kind_ == Kind::kIntOrInts && push_ints(value, stack);
    }
    const std::optional<c10::Scalar> number = to_scalar(value);
    if (number && kind_ == Kind::kTensorOrNumber) {
      stack.emplace_back(wrapped_number(*number));
      return true;
    }
    if (number && (kind_ == Kind::kScalar || (kind_ == Kind::kBool && number->isBoolean()) ||
                   (kind_ == Kind::kInt && number->isIntegral(/*includeBool=*/false)))) {
      stack.emplace_back(*number);
      return true;
    }
    return false;
  }

  static bool push_ints(c10::ArrayRef<PyObject*> values, Stack& stack) {
    c10::List<int64_t> ints;
    ints.reserve(values.size());
    for (PyObject* value : values) {
      const auto number = PyLong_CheckExact(value) ? to_scalar(value) : std::nullopt;
      if (!number) {
        return false;
      }
      ints.push_back(number->toLong());
    }
    stack.emplace_back(std::move(ints));
    return true;
  }

 private:
  enum class Kind : uint8_t {
    kOther,
    kTensor,
    kTensorOrNumber,
    kScalar,
    kBool,
    kInt,
    kInts,
    kIntOrInts
  };

  py::object name_;
  std::optional<IValue> default_;
  bool keyword_only_;
  Kind kind_ = Kind::kOther;
};

// An op whose first argument is `self`, and which returns one tensor or one list of them.
struct Signature {
  Operator* op;
  Effect effect = Effect::kNone;
  std::vector<Parameter> parameters;

  Signature(Operator* of, bool takes_numbers) : op(of) {
    const c10::FunctionSchema& schema = op->handle().schema();
    for (const c10::Argument& argument : schema.arguments()) {
      parameters.emplace_back(argument, takes_numbers);
    }
    const c10::AliasInfo* alias = schema.arguments().front().alias_info();
    if (op->handle().hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd)) {
      effect = Effect::kComposite;
    } else if (alias != nullptr) {
      effect = alias->isWrite() ? Effect::kInPlace : Effect::kView;
    }
  }

  // As for vectorcall, the values of `keywords` follow `args` in memory.
  bool parse(c10::ArrayRef<PyObject*> args, PyObject* keywords, Stack& stack) const {
    stack.clear();
    stack.reserve(parameters.size());
    const Py_ssize_t keyword_count = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
    if (parameters.size() == 2 && parameters[1].is_sizes() && keyword_count == 0 &&
        args.size() > 1 && PyLong_CheckExact(args[1])) {  // x.view(2, 4)
      return parameters[0].push(args[0], stack) && Parameter::push_ints(args.slice(1), stack);
    }
    size_t used = 0;
    for (const Parameter& parameter : parameters) {
      const size_t at = stack.size();
      PyObject* value = at < args.size() && !parameter.is_keyword_only() ? args[at] : nullptr;
      for (Py_ssize_t keyword = 0; keyword < keyword_count && value == nullptr; ++keyword) {
        if (PyTuple_GET_ITEM(keywords, keyword) == parameter.name()) {
          value = args.end()[keyword];
        }
      }
      used += value != nullptr ? 1 : 0;
      if (!parameter.push(value, stack)) {
        return false;
      }
    }
    return used == args.size() + keyword_count;
  }
};

}  // namespace dtdispatch
