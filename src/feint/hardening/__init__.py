"""`feint harden`: adversarial fine-tuning, and the audits that show what it gained."""
