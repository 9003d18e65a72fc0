"""Matrix products and convolutions as stages: their layout, cost model, tiles and calls."""
