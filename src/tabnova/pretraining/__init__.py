"""Multi-task pretraining (Appendix B.1), on the step and the fast path of fine-tuning."""
