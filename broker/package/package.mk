# The targets that put the product on a machine.

# Passed in the environment, so that any character in a path arrives as it is.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

.PHONY: install uninstall deb

install: all ## install the programs, manual, completions, user unit and plugin (PREFIX, DESTDIR)
	@bash broker/package/install.sh install $(BUILD)

uninstall: ## remove what `make install` put there (PREFIX, DESTDIR)
	@bash broker/package/install.sh uninstall

# Its own make must not run beside one that builds the same files.
deb: | $(filter all install,$(MAKECMDGOALS)) ## make a Debian package in build/
	@bash tests/deps.sh build deb
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@bash broker/package/deb.sh $(BUILD) $(VERSION) $(BUILD)
