// Stage 7: make the results stand to the arguments as the schema says. A view gets its base's
// storage as it is built, which saves making one to throw away, so `wrap` asks for base_of.
#pragma once

#include "plan.h"
#include "wrapper.h"

namespace dtdispatch {

// The argument that a result is a view of, or null.
inline const Tensor* base_of(const Return& returned, const Call& call, const Tensor& local) {
  if (!returned.base) {
    return nullptr;
  }
  const Tensor& base = returned.base->get(call.arguments);
  if (C10_UNLIKELY(returned.may_copy)) {
    const Tensor* local_base = is_subclass(base) ? local_of(python_object(base)) : &base;
    if (local_base == nullptr || !local.is_alias_of(*local_base)) {
      return nullptr;
    }
  }
  return &base;
}

// Returns `self` for an in-place op, and the `out=` tensors.
inline void fix_aliasing(const Plan& plan, Call& call) {
  for (size_t at = 0; at < plan.returns.size(); ++at) {
    if (const auto& argument = plan.returns[at].argument) {
      call.values[at] = call.arguments[argument->position];
    }
  }
}

}  // namespace dtdispatch
