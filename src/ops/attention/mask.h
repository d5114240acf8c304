// Which keys a query sees.
#pragma once

#include "runtime/portable.h"

namespace ridgeline::ops::attention {

constexpr int kMaxLength = 1 << 29;  // sums of a few lengths then fit 32 bits

// May be empty, with `end` at or before `begin`.
struct KeyRange {
  int begin;
  int end;
};

// Both ends of the range only move forwards with the query.
struct Mask {
  int keys = 0;
  int ahead = kMaxLength;   // query i sees keys before i + ahead,
  int behind = kMaxLength;  // and none before i - behind

  // The last query's own key is the last. Each sees `left` keys before its own, and `right` after it.
  RIDGELINE_HOST_DEVICE static constexpr Mask band(int queries, int keys, int left, int right) {
    const int own_key = keys - queries;
    return {keys, own_key + right + 1, left - own_key};
  }

  // With the roles exchanged: it gives the queries that see a key.
  RIDGELINE_HOST_DEVICE constexpr Mask transposed(int queries) const { return {queries, behind + 1, ahead - 1}; }

  RIDGELINE_HOST_DEVICE constexpr int first_key(int query) const { return query > behind ? query - behind : 0; }
  RIDGELINE_HOST_DEVICE constexpr int end_key(int query) const { return query + ahead < keys ? query + ahead : keys; }
  RIDGELINE_HOST_DEVICE constexpr KeyRange seen_by(int query) const { return {first_key(query), end_key(query)}; }

  // Of the queries from `first` to `last`, inclusive.
  RIDGELINE_HOST_DEVICE constexpr KeyRange seen_by_any(int first, int last) const {
    return {first_key(first), end_key(last)};
  }
  RIDGELINE_HOST_DEVICE constexpr KeyRange seen_by_all(int first, int last) const {
    return {first_key(last), end_key(first)};
  }

  // Of the queries from `first` to `last`, and some keys.
  RIDGELINE_HOST_DEVICE constexpr bool shows_all(int first, int last, const KeyRange& some) const {
    return first_key(last) <= some.begin && end_key(first) >= some.end;
  }
  RIDGELINE_HOST_DEVICE constexpr bool hides_all(int first, int last, const KeyRange& some) const {
    return end_key(last) <= some.begin || first_key(first) >= some.end;
  }
};

}  // namespace ridgeline::ops::attention
