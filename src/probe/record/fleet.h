// Sets many cards beside each other.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "probe/record/record.h"
#include "probe/record/verdict.h"

namespace ridgeline::probe {

struct FleetCard {
  const Record* record;
  Verdict verdict;
  // Its lowest rate, links aside, as a percentage of a healthy card's, or else of its model's median.
  std::optional<double> lowest_percent = {};
  // Empty unless it is well behind the others of its model; then where, and the likely cause.
  std::string outlier = {};
};

struct ModelGroup {
  std::string model;
  std::vector<FleetCard> cards = {};    // worst first
  std::map<Test, double> medians = {};  // of the cards' best rates, where at least three have one
};

struct Fleet {
  std::vector<ModelGroup> models;  // that with the worst card first
  // The hosts of each UUID that several records hold: one card may have been sold twice.
  std::map<std::string, std::vector<std::string>> repeated_uuids;
};

// The result points into the records.
Fleet group_by_model(std::span<const Record> records);

// What an hour of one TFLOP/s in bf16 costs, or in fp16 on a card without that.
std::optional<double> price_per_tflops(const Record& record);

}  // namespace ridgeline::probe
