.PHONY: test-matrix

test-matrix: install ## Hold each family, format, rank count and back end to transformers (COVER=pairs for a cover)
	COVER=$(COVER) $(BIN)/pytest --numprocesses 2 tests/matrix$(if $(filter pairs,$(COVER)),/test_matrix.py)
