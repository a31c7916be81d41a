// Attention for a few queries, as when a model writes a token. Its time goes to reading keys and values, so
// each is read once, as it lies, for all the heads that share it.
#pragma once

#include "kernels/cached_heads.h"

namespace torch_ort {

bool has_few_queries(const Heads<const float>& queries, const CachedHeads& keys);

// `weigh` turns the products of a query with all keys into their weights.
void decode(const Context& context, const Heads<const float>& queries, const CachedHeads& keys,
            const CachedHeads& values, const Heads<float>& result,
            c10::function_ref<void(Query query, float* scores, int64_t count)> weigh);

}  // namespace torch_ort
