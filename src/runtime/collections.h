// What the ranges of C++20 lack.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <vector>

namespace ridgeline {

template <class Range, class Function>
auto transformed(const Range& items, Function function) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Function&, decltype(*items.begin())>>> results;
  results.reserve(items.size());
  std::ranges::transform(items, std::back_inserter(results), function);
  return results;
}

// A group for each key, in order of first appearance.
template <class Item, class Key>
std::vector<std::vector<Item>> grouped_by(std::vector<Item> items, Key key) {
  std::vector<std::vector<Item>> groups;
  std::map<std::remove_cvref_t<std::invoke_result_t<Key&, Item&>>, std::size_t> places;
  for (Item& item : items) {
    const auto [place, is_new] = places.try_emplace(std::invoke(key, item), groups.size());
    (is_new ? groups.emplace_back() : groups[place->second]).push_back(std::move(item));
  }
  return groups;
}

}  // namespace ridgeline
