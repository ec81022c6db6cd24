"""The white-box reference: gradient attacks on feint's own copy of the model. No attack can import it."""
