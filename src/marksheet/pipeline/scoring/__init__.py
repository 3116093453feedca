"""The process that loads one model and puts its papers to it."""
