"""The Streamlit app. It draws what `analysis` computes."""
