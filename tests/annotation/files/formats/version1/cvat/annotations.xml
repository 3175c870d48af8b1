<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <source>MaskCount</source>
    <task>
      <size>1</size>
      <labels>
        <label><name>berry</name><type>any</type></label>
      </labels>
    </task>
  </meta>
  <image id="0" name="0.jpg" subset="train" width="96" height="64">
    <box label="berry" source="manual" occluded="0" z_order="0" xtl="10.000" ytl="10.000" xbr="20.000" ybr="24.000"/>
    <points label="berry" source="manual" occluded="0" z_order="0" points="40.000,30.000"/>
    <points label="berry" source="manual" occluded="0" z_order="0" points="95.000,50.000"/>
  </image>
</annotations>
