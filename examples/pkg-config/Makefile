# library=$(python -c 'import weavepy as wp; print(wp.get_library_dir())')
# PKG_CONFIG_PATH="$library/pkgconfig" make && ./queens

CFLAGS ?= -O2 -Wall

queens: queens.c
	$(CC) $(CFLAGS) $< -o $@ $(shell pkg-config --cflags --libs weave)
